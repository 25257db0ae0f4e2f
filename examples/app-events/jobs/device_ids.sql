-- Every id so far, and its device. A new id joins the device of an id that it is seen with. A new device is named
-- after its best id: IMEI, then MAC, then Android id.
-- every: 1d
-- input: sightings
-- previous: id VARCHAR, device VARCHAR, first_day DATE
WITH
handsets AS (SELECT DISTINCT imei, mac, android, concat_ws(' ', imei, mac, android) AS handset FROM sightings),
links AS (
    SELECT handset, imei AS id, '1' AS priority FROM handsets WHERE imei IS NOT NULL
    UNION ALL SELECT handset, mac AS id, '2' AS priority FROM handsets WHERE mac IS NOT NULL
    UNION ALL SELECT handset, android AS id, '3' AS priority FROM handsets WHERE android IS NOT NULL
),
-- The least label wins. Two passes join ids that are two steps apart.
by_handset AS (
    SELECT handset, min(coalesce('0' || device, priority || links.id)) AS label
    FROM links LEFT JOIN previous ON previous.id = links.id GROUP BY handset
),
by_id AS (SELECT id, min(label) AS label FROM links JOIN by_handset USING (handset) GROUP BY id),
by_handset_second_pass AS (SELECT handset, min(label) AS label FROM links JOIN by_id USING (id) GROUP BY handset),
today AS (SELECT id, substr(min(label), 2) AS device FROM links JOIN by_handset_second_pass USING (handset) GROUP BY id)
SELECT id, device, first_day FROM previous
UNION ALL
SELECT today.id, today.device, CAST($window_start AS DATE) AS first_day
FROM today LEFT ANTI JOIN previous ON previous.id = today.id
