CREATE TABLE users (
    id            integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email         text NOT NULL UNIQUE,
    password_salt bytea NOT NULL,
    password_hash bytea NOT NULL,
    plan          text NOT NULL DEFAULT 'free'
);

CREATE TABLE api_keys (
    key_hash text PRIMARY KEY,
    user_id  integer NOT NULL REFERENCES users
);

CREATE TABLE companies (
    cnpj     text PRIMARY KEY,
    name     text NOT NULL,
    city     text NOT NULL,
    founded  integer NOT NULL,
    partners text[] NOT NULL
);

-- Sixty made-up companies, numbered 99000001000000 to 99000060000000.
INSERT INTO companies
SELECT (99000000 + n) || '000000',
       format('%s %s Ltda',
           (ARRAY['Padaria', 'Livraria', 'Oficina', 'Transportes', 'Mercado', 'Sorveteria', 'Construtora', 'Papelaria', 'Pousada', 'Floricultura'])[1 + (n - 1) % 10],
           (ARRAY['Exemplo', 'Inventada', 'Faz de Conta', 'de Mentira', 'Fantasia', 'Modelo'])[1 + (n - 1) / 10]),
       (ARRAY['Recife', 'Curitiba', 'Manaus', 'Salvador', 'Campinas', 'Natal', 'Porto Alegre'])[1 + n % 7],
       1980 + n * 7 % 45,
       ARRAY['Made-up partner ' || 2 * n - 1, 'Made-up partner ' || 2 * n]
FROM generate_series(1, 60) n;
