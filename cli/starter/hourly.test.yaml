# Tests of hourly.sql. Run them with: tailrace test
tests:
  - name: an hour is written once the watermark passes it, even after a crash
    steps:
      - give:
          trips:
            - {ts: 2026-01-05 09:10:00, zone: Harbour, fare: 12.50}
            - {ts: 2026-01-05 09:20:00, zone: Airport, fare: 40.00}
      - expect:
          hourly: []
      - give:
          trips:
            - {ts: 2026-01-05 09:55:00, zone: Harbour, fare: 7.25}
      - crash
      - watermark: {trips: 2026-01-05 10:00:00}
      - expect:
          hourly:
            - {zone: Harbour, hour: 2026-01-05 09:00:00, trips: 2, takings: 19.75}
            - {zone: Airport, hour: 2026-01-05 09:00:00, trips: 1, takings: 40.00}

  - name: a trip whose hour has closed is a reject
    steps:
      - give:
          trips:
            - {ts: 2026-01-05 10:06:00, zone: Harbour, fare: 9.00}
            - {ts: 2026-01-05 09:59:00, zone: Airport, fare: 38.00}
      - end
      - expect:
          hourly:
            - {zone: Harbour, trips: 1}
      - expect_rejects:
          - {table: trips, reason: late, row: {zone: Airport}}
