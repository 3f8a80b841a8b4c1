DROP TRIGGER IF EXISTS "diesel_lock_update_page" ON "page";
DROP TRIGGER IF EXISTS "diesel_lock_insert_page" ON "page";
DROP FUNCTION IF EXISTS "diesel_lock_update_page"();
DROP FUNCTION IF EXISTS "diesel_lock_insert_page"();

ALTER TABLE "page" DROP COLUMN "body_version";

ALTER TABLE "page" DROP COLUMN "version";
