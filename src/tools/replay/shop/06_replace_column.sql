ALTER TABLE item DROP COLUMN note, ADD COLUMN remark text;
