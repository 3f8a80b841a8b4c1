// Included once for each PostgreSQL connection.

mod pipeline;
mod standby;
mod types;
