-- Scores each payment that is posted over HTTP, and sends the risky ones to a webhook.
CREATE TABLE payments (
  payment_id TEXT NOT NULL,
  amount DOUBLE NOT NULL,
  km_from_home DOUBLE NOT NULL,
  account_age_days INT NOT NULL
) WITH (connector = 'http', port = '${port}', token = '${env:PAYMENTS_TOKEN}');

CREATE TABLE alerts WITH (connector = 'webhook', endpoint = '${env:ALERTS_URL}');

-- The sender has been told that its payment is stored, so one that cannot be scored is set aside.
SET on_error = 'reject';

INSERT INTO alerts
SELECT payment_id, amount, round(risk, 3) AS risk
FROM (SELECT *, fraud_risk(amount, km_from_home, account_age_days) AS risk FROM payments)
WHERE risk >= 0.9;
