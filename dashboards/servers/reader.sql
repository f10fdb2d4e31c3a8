-- Grafana's role. It can read the tables that the role running this makes, now or later.
\getenv password READER_PASSWORD
CREATE ROLE grafana LOGIN PASSWORD :'password';
ALTER ROLE grafana SET statement_timeout = '30s';
ALTER ROLE grafana SET jit = off; -- compiling a panel's query takes longer than running it
ALTER ROLE grafana SET work_mem = '64MB';
GRANT SELECT ON ALL TABLES IN SCHEMA public TO grafana;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO grafana;
