-- The requests of one region, by service.
-- every: 1h
-- input: records
SELECT service, count(*) AS requests, max(latency_us) AS max_latency_us
FROM records
WHERE region = ${REGION} AND service IS NOT NULL
GROUP BY service
