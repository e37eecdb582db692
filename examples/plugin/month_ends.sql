CREATE TABLE days WITH (connector = 'almanac', first_year = '2023', last_year = '2024');
CREATE TABLE month_ends WITH (connector = 'almanac', path = 'ledger.db');

INSERT INTO month_ends SELECT day FROM days WHERE day = last_day(day);
