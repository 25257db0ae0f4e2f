-- members_1h and members_1d: the members of the next finer period, each once.
-- every: {period}
-- input: members_{finer} as finer
SELECT
    subscriber, terminal, cell, region, domain, service,
    sum(requests) AS requests, sum(bytes_up) AS bytes_up, sum(bytes_down) AS bytes_down, bool_or(loss) AS loss
FROM finer
GROUP BY subscriber, terminal, cell, region, domain, service
