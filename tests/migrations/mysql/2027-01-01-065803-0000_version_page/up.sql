-- Stops here if the key or another column is not as it was given.
SELECT t.`id`, t.`title`, t.`body`, t.`views` FROM `page` AS t WHERE 1 = 0;

-- Stops here if this account may not create triggers.
CREATE TRIGGER `diesel_lock_probe_page` BEFORE UPDATE ON `page` FOR EACH ROW DO 0;
DROP TRIGGER `diesel_lock_probe_page`;

-- INVISIBLE keeps SELECT * and an INSERT without a column list as they were.
-- If the server refuses INSTANT, take it out: the table is then rebuilt.
ALTER TABLE `page` ADD COLUMN `version` BIGINT NOT NULL DEFAULT 1 INVISIBLE, ALGORITHM = INSTANT;

-- INVISIBLE keeps SELECT * and an INSERT without a column list as they were.
-- If the server refuses INSTANT, take it out: the table is then rebuilt.
ALTER TABLE `page` ADD COLUMN `body_version` BIGINT NOT NULL DEFAULT 1 INVISIBLE, ALGORITHM = INSTANT;

-- Every UPDATE advances a version, and none moves one back.
CREATE TRIGGER `diesel_lock_update_page` BEFORE UPDATE ON `page` FOR EACH ROW SET
    NEW.`version` = CASE
        WHEN NOT (NEW.`id` <=> OLD.`id` AND CAST(NEW.`id` AS BINARY) <=> CAST(OLD.`id` AS BINARY)) THEN GREATEST(NEW.`version`, OLD.`version` + 1, (1 + CAST(FLOOR(RAND() * 4503599627370496) AS SIGNED)))
        WHEN NEW.`version` > OLD.`version` THEN NEW.`version`
        WHEN NOT (NEW.`title` <=> OLD.`title` AND CAST(NEW.`title` AS BINARY) <=> CAST(OLD.`title` AS BINARY)) THEN OLD.`version` + 1
        WHEN NOT (NEW.`body_version` <=> OLD.`body_version` AND CAST(NEW.`body_version` AS BINARY) <=> CAST(OLD.`body_version` AS BINARY)) THEN OLD.`version` + 0
        WHEN NOT (NEW.`body` <=> OLD.`body` AND CAST(NEW.`body` AS BINARY) <=> CAST(OLD.`body` AS BINARY)) THEN OLD.`version` + 0
        WHEN NOT (NEW.`views` <=> OLD.`views` AND CAST(NEW.`views` AS BINARY) <=> CAST(OLD.`views` AS BINARY)) THEN OLD.`version` + 0
        ELSE OLD.`version` + 1
    END,
    NEW.`body_version` = CASE
        WHEN NOT (NEW.`id` <=> OLD.`id` AND CAST(NEW.`id` AS BINARY) <=> CAST(OLD.`id` AS BINARY)) THEN GREATEST(NEW.`body_version`, OLD.`body_version` + 1, (1 + CAST(FLOOR(RAND() * 4503599627370496) AS SIGNED)))
        WHEN NEW.`body_version` > OLD.`body_version` THEN NEW.`body_version`
        WHEN NOT (NEW.`body` <=> OLD.`body` AND CAST(NEW.`body` AS BINARY) <=> CAST(OLD.`body` AS BINARY)) THEN OLD.`body_version` + 1
        ELSE OLD.`body_version` + 0
    END;

-- A copy of a deleted row must not match a later row with its key.
CREATE TRIGGER `diesel_lock_insert_page` BEFORE INSERT ON `page` FOR EACH ROW SET
    NEW.`version` = (1 + CAST(FLOOR(RAND() * 4503599627370496) AS SIGNED)),
    NEW.`body_version` = (1 + CAST(FLOOR(RAND() * 4503599627370496) AS SIGNED));
