ALTER TABLE coupon ADD campaign int NOT NULL;
ALTER TABLE coupon DROP CONSTRAINT coupon_pkey;
ALTER TABLE coupon ADD PRIMARY KEY (campaign, code);
