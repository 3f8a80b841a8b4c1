// Included once for each PostgreSQL connection.

mod types;
