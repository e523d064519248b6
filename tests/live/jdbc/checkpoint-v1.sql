-- Version 1 of the Jdbc sink's checkpoint table, with another job's row. On MySQL the sink declares
-- `checkpoint` as longtext.
CREATE TABLE gauss_cdc_checkpoint (
    sink_id varchar(255) NOT NULL PRIMARY KEY,
    version integer NOT NULL,
    commits bigint NOT NULL,
    checkpoint text
);
INSERT INTO gauss_cdc_checkpoint VALUES ('other.jdbc', 1, 0, NULL);
