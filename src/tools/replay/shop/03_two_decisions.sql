ALTER TABLE item RENAME qty TO amount;
ALTER TABLE item ALTER price TYPE numeric(10, 2);
