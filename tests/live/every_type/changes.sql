UPDATE kinds SET t = 'changed' WHERE id = 10;
DELETE FROM kinds WHERE id = 20;
UPDATE keyless SET b = 'b' WHERE a = 10;
DELETE FROM keyless WHERE a = 20;
UPDATE "Odd-Name" SET id = 11 WHERE id = 10;
UPDATE toast SET n = 2 WHERE id = 10;
DELETE FROM toast WHERE id = 20;
TRUNCATE "Odd-Name";
