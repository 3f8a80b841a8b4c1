// Included once for each MariaDB connection.

mod galera;
