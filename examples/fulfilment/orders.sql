-- Each order that is posted to port 8080 is reserved and charged side by side, and then shipped.
--
--   tailrace run orders.sql --checkpoint-interval 1s &
--   python stages.py &
--   curl localhost:8080 -d '{"type": "order.placed", "order_id": 1, "sku": "kettle", "cents": 2900}'
--   cat out/shipments/*.json
CREATE TABLE orders (type TEXT, order_id BIGINT NOT NULL, sku TEXT NOT NULL, cents INT NOT NULL)
WITH (connector = 'http', port = '8080');

CREATE WORKFLOW fulfil ON orders
  TRIGGERS ('order.placed')
  STAGES (reserve, charge, ship AFTER (reserve, charge))
  WITH (max_parallel = 100, max_attempts = 3);

CREATE TABLE shipments WITH (connector = 'filesystem', path = 'out/shipments', format = 'json');

INSERT INTO shipments
SELECT (event->>'order_id')::BIGINT AS order_id,
       outputs->>'$.charge.receipt' AS receipt,
       outputs->>'$.ship.label' AS label,
       completed_at
FROM fulfil;
