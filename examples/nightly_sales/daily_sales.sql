-- Each region's daily takings, from the CSV file that the tills export every night.
CREATE TABLE sales (
  sold_at TIMESTAMP,
  store_id INT NOT NULL,
  quantity INT NOT NULL,
  unit_price DECIMAL(8, 2) NOT NULL,
  WATERMARK FOR sold_at AS sold_at - INTERVAL '1' HOUR
) WITH (connector = 'filesystem', path = 'drops/*.csv', bad_data = 'reject');

CREATE TABLE stores (store_id INT, region TEXT)
WITH (connector = 'filesystem', path = 'stores.csv', type = 'lookup');

CREATE TABLE daily_sales WITH (connector = 'filesystem', path = 'out/daily_sales', format = 'parquet');

-- A store that stores.csv lacks is still counted.
CREATE VIEW regional_sales AS
SELECT sold_at, coalesce(region, 'unknown') AS region, quantity, unit_price
FROM sales LEFT JOIN stores ON sales.store_id = stores.store_id;

INSERT INTO daily_sales
SELECT CAST(window_start AS DATE) AS day,
       region,
       sum(quantity) AS items,
       sum(quantity * unit_price) AS takings
FROM TABLE(TUMBLE(TABLE regional_sales, DESCRIPTOR(sold_at), INTERVAL '1' DAY))
GROUP BY region, window_start, window_end;
