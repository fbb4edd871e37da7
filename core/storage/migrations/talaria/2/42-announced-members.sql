-- People who come after the first id of an allowlist, and of whom the admins have been told that they are members.
CREATE TABLE announced_members (person TEXT PRIMARY KEY) WITHOUT ROWID;
