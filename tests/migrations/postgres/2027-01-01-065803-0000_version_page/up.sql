-- Stops here if the key or another column is not as it was given.
SELECT t."id", t."title", t."body", t."views" FROM "page" AS t WHERE 1 = 0;

ALTER TABLE "page" ADD COLUMN "version" BIGINT NOT NULL DEFAULT 1;

ALTER TABLE "page" ADD COLUMN "body_version" BIGINT NOT NULL DEFAULT 1;

-- Every UPDATE advances a version, and none moves one back.
CREATE OR REPLACE FUNCTION "diesel_lock_update_page"() RETURNS trigger LANGUAGE plpgsql AS $diesel_lock$
BEGIN
    NEW."version" = CASE
        WHEN record_image_ne(ROW(NEW."id"), ROW(OLD."id")) THEN GREATEST(NEW."version", OLD."version" + 1, (1 + CAST(floor(random() * 4503599627370496) AS bigint)))
        WHEN NEW."version" > OLD."version" THEN NEW."version"
        WHEN record_image_ne(ROW(NEW."title"), ROW(OLD."title")) THEN OLD."version" + 1
        WHEN record_image_ne(ROW(NEW."body_version"), ROW(OLD."body_version")) THEN OLD."version" + 0
        WHEN record_image_ne(ROW(NEW."body"), ROW(OLD."body")) THEN OLD."version" + 0
        WHEN record_image_ne(ROW(NEW."views"), ROW(OLD."views")) THEN OLD."version" + 0
        ELSE OLD."version" + 1
    END;
    NEW."body_version" = CASE
        WHEN record_image_ne(ROW(NEW."id"), ROW(OLD."id")) THEN GREATEST(NEW."body_version", OLD."body_version" + 1, (1 + CAST(floor(random() * 4503599627370496) AS bigint)))
        WHEN NEW."body_version" > OLD."body_version" THEN NEW."body_version"
        WHEN record_image_ne(ROW(NEW."body"), ROW(OLD."body")) THEN OLD."body_version" + 1
        ELSE OLD."body_version" + 0
    END;
    RETURN NEW;
END
$diesel_lock$;
CREATE TRIGGER "diesel_lock_update_page" BEFORE UPDATE ON "page" FOR EACH ROW EXECUTE FUNCTION "diesel_lock_update_page"();

-- A copy of a deleted row must not match a later row with its key.
CREATE OR REPLACE FUNCTION "diesel_lock_insert_page"() RETURNS trigger LANGUAGE plpgsql AS $diesel_lock$
BEGIN
    NEW."version" = (1 + CAST(floor(random() * 4503599627370496) AS bigint));
    NEW."body_version" = (1 + CAST(floor(random() * 4503599627370496) AS bigint));
    RETURN NEW;
END
$diesel_lock$;
CREATE TRIGGER "diesel_lock_insert_page" BEFORE INSERT ON "page" FOR EACH ROW EXECUTE FUNCTION "diesel_lock_insert_page"();
