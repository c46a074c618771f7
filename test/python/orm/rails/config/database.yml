# libpq finds the server and the role by PGHOST and PGUSER.
development:
  adapter: postgresql
  database: <%= ENV.fetch('PGDATABASE') %>
