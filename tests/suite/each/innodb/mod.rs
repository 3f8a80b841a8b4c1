// Included once for each MySQL and MariaDB connection.

mod rollbacks;
mod types;
