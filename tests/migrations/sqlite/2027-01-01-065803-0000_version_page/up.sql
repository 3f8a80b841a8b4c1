-- Stops here if the key or another column is not as it was given.
SELECT t."id", t."title", t."body", t."views" FROM "page" AS t WHERE 1 = 0;

ALTER TABLE "page" ADD COLUMN "version" BIGINT NOT NULL DEFAULT 1;

ALTER TABLE "page" ADD COLUMN "body_version" BIGINT NOT NULL DEFAULT 1;

-- Every UPDATE advances a version, and none moves one back.
CREATE TRIGGER "diesel_lock_update_page" AFTER UPDATE ON "page" FOR EACH ROW
WHEN (NEW."version" > OLD."version" AND NEW."body_version" > OLD."body_version") IS NOT 1 AND OLD."version" IS NOT 9223372036854775807
BEGIN
    UPDATE "page" SET "version" = CASE
        WHEN NEW."version" > OLD."version" THEN NEW."version"
        WHEN NEW."title" IS NOT OLD."title" COLLATE BINARY THEN OLD."version" + 1
        WHEN NEW."body_version" IS NOT OLD."body_version" COLLATE BINARY THEN OLD."version" + 0
        WHEN NEW."body" IS NOT OLD."body" COLLATE BINARY THEN OLD."version" + 0
        WHEN NEW."views" IS NOT OLD."views" COLLATE BINARY THEN OLD."version" + 0
        ELSE OLD."version" + 1
    END WHERE "id" IS NEW."id" AND ("version" >= CASE
        WHEN NEW."version" > OLD."version" THEN NEW."version"
        WHEN NEW."title" IS NOT OLD."title" COLLATE BINARY THEN OLD."version" + 1
        WHEN NEW."body_version" IS NOT OLD."body_version" COLLATE BINARY THEN OLD."version" + 0
        WHEN NEW."body" IS NOT OLD."body" COLLATE BINARY THEN OLD."version" + 0
        WHEN NEW."views" IS NOT OLD."views" COLLATE BINARY THEN OLD."version" + 0
        ELSE OLD."version" + 1
    END) IS NOT 1;
    UPDATE "page" SET "body_version" = CASE
        WHEN NEW."body_version" > OLD."body_version" THEN NEW."body_version"
        WHEN NEW."body" IS NOT OLD."body" COLLATE BINARY THEN OLD."body_version" + 1
        ELSE OLD."body_version" + 0
    END WHERE "id" IS NEW."id" AND ("body_version" >= CASE
        WHEN NEW."body_version" > OLD."body_version" THEN NEW."body_version"
        WHEN NEW."body" IS NOT OLD."body" COLLATE BINARY THEN OLD."body_version" + 1
        ELSE OLD."body_version" + 0
    END) IS NOT 1;
END;

-- A copy of a deleted row must not match a later row with its key.
CREATE TABLE IF NOT EXISTS "__diesel_lock_keys_page" (key_1 COLLATE NOCASE);
INSERT INTO "__diesel_lock_keys_page" SELECT "id" FROM "page" EXCEPT SELECT * FROM "__diesel_lock_keys_page";
CREATE INDEX IF NOT EXISTS "__diesel_lock_index_page" ON "__diesel_lock_keys_page" (key_1);
CREATE TRIGGER "diesel_lock_insert_page" AFTER INSERT ON "page" FOR EACH ROW
BEGIN
    UPDATE "page" SET "version" = 9223372036854775807, "body_version" = 9223372036854775807 WHERE "id" IS NEW."id"
        AND EXISTS (SELECT 1 FROM "__diesel_lock_keys_page" WHERE key_1 IS +NEW."id" AND NEW."id" IS key_1);
    UPDATE "page" SET "version" = (1 + abs(random() % 4503599627370496)), "body_version" = (1 + abs(random() % 4503599627370496)) WHERE "id" IS NEW."id"
        AND EXISTS (SELECT 1 FROM "__diesel_lock_keys_page" WHERE key_1 IS +NEW."id" AND NEW."id" IS key_1);
    INSERT INTO "__diesel_lock_keys_page" SELECT NEW."id" WHERE NOT EXISTS (SELECT 1 FROM "__diesel_lock_keys_page" WHERE key_1 IS +NEW."id" AND NEW."id" IS key_1);
END;
CREATE TRIGGER "diesel_lock_rekey_page" AFTER UPDATE ON "page" FOR EACH ROW
WHEN NEW."id" IS NOT OLD."id" COLLATE BINARY
BEGIN
    UPDATE "page" SET "version" = max("version", (1 + abs(random() % 4503599627370496))), "body_version" = max("body_version", (1 + abs(random() % 4503599627370496))) WHERE "id" IS NEW."id"
        AND EXISTS (SELECT 1 FROM "__diesel_lock_keys_page" WHERE key_1 IS +NEW."id" AND NEW."id" IS key_1);
    INSERT INTO "__diesel_lock_keys_page" SELECT NEW."id" WHERE NOT EXISTS (SELECT 1 FROM "__diesel_lock_keys_page" WHERE key_1 IS +NEW."id" AND NEW."id" IS key_1);
END;
