DROP TRIGGER IF EXISTS "diesel_lock_update_page";
DROP TRIGGER IF EXISTS "diesel_lock_insert_page";
DROP TRIGGER IF EXISTS "diesel_lock_rekey_page";
DROP TABLE IF EXISTS "__diesel_lock_keys_page";

ALTER TABLE "page" DROP COLUMN "body_version";

ALTER TABLE "page" DROP COLUMN "version";
