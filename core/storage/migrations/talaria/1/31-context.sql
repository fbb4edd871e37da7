-- Project files, memory and skills as a session first saw them, so that its prompt stays the same.
CREATE TABLE backgrounds (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    person TEXT NOT NULL,
    terms TEXT NOT NULL,  -- what else it was made for: the role, the workspace, the toolsets
    text TEXT NOT NULL,
    PRIMARY KEY (session, person)
);

CREATE TABLE held_memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    person TEXT NOT NULL,
    profile TEXT NOT NULL,
    change TEXT NOT NULL
);
