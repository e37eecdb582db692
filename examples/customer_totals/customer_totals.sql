-- A table of what each customer has spent, kept in step with the shop's own tables.
CREATE TABLE customers (id BIGINT, name TEXT, country TEXT)
WITH (connector = 'postgres_cdc', url = '${env:SHOP_URL}', table = 'shop.customers');

CREATE TABLE orders (id BIGINT, customer_id BIGINT, status TEXT, total DECIMAL(10, 2), placed_on DATE)
WITH (connector = 'postgres_cdc', url = '${env:SHOP_URL}', table = 'shop.orders');

-- The key makes it an upsert sink. It is created if it is missing.
CREATE TABLE customer_totals (
  customer_id BIGINT PRIMARY KEY,
  name TEXT,
  country TEXT,
  orders BIGINT,
  spent DECIMAL(14, 2),
  last_order_on DATE
) WITH (connector = 'sql', url = '${env:WAREHOUSE_URL}', table = 'customer_totals');

INSERT INTO customer_totals
SELECT c.id, c.name, c.country, o.orders, o.spent, o.last_order_on
FROM customers c
JOIN (
  SELECT customer_id, count(*) AS orders, sum(total) AS spent, max(placed_on) AS last_order_on
  FROM orders WHERE status <> 'cancelled' GROUP BY customer_id
) o ON o.customer_id = c.id;
