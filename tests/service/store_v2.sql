BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, task TEXT NOT NULL, status TEXT NOT NULL,
    created REAL NOT NULL, started REAL, finished REAL, error TEXT, field TEXT, kind TEXT
);
CREATE TABLE requests (job TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE, body BLOB NOT NULL);
CREATE TABLE results (job TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE, body BLOB NOT NULL);
CREATE TABLE uploads (id TEXT PRIMARY KEY, name TEXT NOT NULL, bytes INTEGER NOT NULL, created REAL NOT NULL);
CREATE TABLE uses (
    job TEXT REFERENCES jobs (id) ON DELETE CASCADE, upload TEXT REFERENCES uploads (id),
    PRIMARY KEY (job, upload)
);
CREATE INDEX uses_by_upload ON uses (upload);
PRAGMA application_id = 1885758829;
PRAGMA user_version = 2;
INSERT INTO jobs VALUES (1, 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', 'check', 'done', 1, 2, 3, NULL, NULL, NULL);
INSERT INTO results VALUES ('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', '{"spectral_gap":1.0}');
INSERT INTO jobs VALUES (2, 'bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb', 'solve', 'queued', 4, NULL, NULL, NULL, NULL, NULL);
INSERT INTO requests VALUES ('bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb', '{"task":"solve","problem":{"parameters":["x"],"loss":"x**2/2","beta":2}}');
ALTER TABLE jobs ADD cause TEXT;
ALTER TABLE jobs ADD remedies TEXT;
INSERT INTO uploads VALUES ('dddddddddddddddddddddddddddddddd', 'trial.csv', 20, 5);
INSERT INTO jobs VALUES (
    3, 'cccccccccccccccccccccccccccccccc', 'advise', 'failed', 6, 7, 8, 'Too hard. Raise "tol".', 'tol', 'Error',
    'Too hard.', '[{"text": "raise \"tol\"", "options": {"tol": "larger"}, "task": null}]'
);
INSERT INTO requests VALUES ('cccccccccccccccccccccccccccccccc', CAST(
    '{"task":"advise","problem":{"regression":"y ~ dose","data":{"upload":"dddddddddddddddddddddddddddddddd"}}}' AS BLOB
));
INSERT INTO uses VALUES ('cccccccccccccccccccccccccccccccc', 'dddddddddddddddddddddddddddddddd');
COMMIT;
