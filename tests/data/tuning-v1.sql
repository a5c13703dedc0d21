PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE tasks (
        program TEXT NOT NULL,  -- a digest
        device TEXT NOT NULL,
        name TEXT NOT NULL,     -- the def's
        shapes TEXT NOT NULL,   -- JSON: the lengths of each input
        plan TEXT,              -- what calls use; NULL for the default
        choices TEXT,           -- JSON: the decisions in which that differs from the default
        speedup REAL,
        PRIMARY KEY (program, device));
INSERT INTO "tasks" VALUES('f87c58a7120e803f05adaabad239da1f','simple [2d543b944169]','gemm','{"A": [130, 70], "B": [50, 70]}','{
  "format": "lift-plan",
  "version": 1,
  "steps": [
    {"rule": "gemm", "at": 0},
    {"rule": "name-result", "at": 0},
    {"rule": "tile", "stage": "result", "at": 0, "parameters": {"columns": 64, "depths": [64], "memory": "output"}},
    {"rule": "use-MVMul64", "stage": "result", "at": 0},
    {"rule": "keep", "stage": "result", "at": 0, "parameters": {"block": "A_block", "within": 1, "double": true}},
    {"rule": "keep", "stage": "result", "at": 0, "parameters": {"block": "B_block", "within": 0}},
    {"rule": "use-units", "stage": "result", "at": 0},
    {"rule": "forward", "stage": "result", "at": 0},
    {"rule": "place", "stage": "result", "at": 0},
    {"rule": "double-buffer", "stage": "result", "at": 0, "parameters": {"memories": ["chip"]}}
  ]
}
','{"result: unit": "MVMul64"}',1.1052067381317);
CREATE TABLE trials (
        program TEXT NOT NULL,
        device TEXT NOT NULL,
        baseline TEXT NOT NULL, -- the digest of the default plan
        digest TEXT NOT NULL,   -- of its own plan
        plan TEXT NOT NULL,
        decisions TEXT NOT NULL,
        status TEXT NOT NULL,
        cost REAL,              -- seconds or cycles
        ratio REAL,             -- to the default's cost
        detail TEXT NOT NULL,
        PRIMARY KEY (program, device, baseline, digest));
INSERT INTO "trials" VALUES('f87c58a7120e803f05adaabad239da1f','simple [2d543b944169]','417608aa21825340ba50cbe2198b0347','c5f1e932f94ad0095bb8c88914051aa6','{
  "format": "lift-plan",
  "version": 1,
  "steps": [
    {"rule": "gemm", "at": 0},
    {"rule": "name-result", "at": 0},
    {"rule": "tile", "stage": "result", "at": 0, "parameters": {"rows": 2, "columns": 32, "depths": [96], "swap": true, "memory": "output"}},
    {"rule": "use-MVMul32", "stage": "result", "at": 0},
    {"rule": "keep", "stage": "result", "at": 0, "parameters": {"block": "A_block", "within": 0}},
    {"rule": "use-units", "stage": "result", "at": 0},
    {"rule": "forward", "stage": "result", "at": 0},
    {"rule": "hoist", "stage": "result", "at": 0},
    {"rule": "place", "stage": "result", "at": 0},
    {"rule": "double-buffer", "stage": "result", "at": 0, "parameters": {"memories": ["chip"]}}
  ]
}
','[["result: unit", "MVMul32", "MVMul32", [["MVMul128", 1.1891770885940436], ["MVMul64", 1.0838082646278238], ["MVMul32", 1.0]], 1.0], ["result: swap the factors", true, true, [[false, 1.0381041097620665], [true, 1.0]], 1.0], ["result: columns outside", false, true, [[false, 1.0056149125238245], [true, 1.0]], 1.0], ["result: what stays", "block, panel", "block, block", [["panel, panel", 1.180873239227029], ["panel, block", 1.0430063018408615], ["block, panel", 1.1153568315827895], ["panels, panel", 1.115363363757356], ["block, block", 1.0]], 1.0], ["result: rows", 2, 2, [[5, 1.0011848301028687], [2, 1.0], [1, 1.0000543751068538], [25, 1.023305169899218], [8, 1.106298460617621], [7, 1.1052260738770365], [17, 1.031316048610777], [13, 1.0438410643318723], [4, 1.0381924578896184], [50, 1.0514650115162463], [10, 1.0065457691998563], [3, 1.0191046035460196]], 1.0], ["result: columns", 32, 32, [[64, 1.1996753931117126], [96, 1.1981802351129633], [160, 1.0042848042268457], [32, 1.0]], 1.0]]','ok',7385.0,1.02327837051406400625e+00,'');
INSERT INTO "trials" VALUES('f87c58a7120e803f05adaabad239da1f','simple [2d543b944169]','417608aa21825340ba50cbe2198b0347','7b37837ac13d8b8fda55c56938cb8ddb','{
  "format": "lift-plan",
  "version": 1,
  "steps": [
    {"rule": "gemm", "at": 0},
    {"rule": "name-result", "at": 0},
    {"rule": "tile", "stage": "result", "at": 0, "parameters": {"columns": 64, "depths": [64], "memory": "output"}},
    {"rule": "use-MVMul64", "stage": "result", "at": 0},
    {"rule": "keep", "stage": "result", "at": 0, "parameters": {"block": "A_block", "within": 1, "double": true}},
    {"rule": "keep", "stage": "result", "at": 0, "parameters": {"block": "B_block", "within": 0}},
    {"rule": "use-units", "stage": "result", "at": 0},
    {"rule": "forward", "stage": "result", "at": 0},
    {"rule": "place", "stage": "result", "at": 0},
    {"rule": "double-buffer", "stage": "result", "at": 0, "parameters": {"memories": ["chip"]}}
  ]
}
','[["result: unit", "MVMul64", "MVMul32", [["MVMul128", 1.1891770885940436], ["MVMul64", 1.0838082646278238], ["MVMul32", 1.0]], 1.0], ["result: swap the factors", false, false, [[false, 1.0], [true, 1.1403680487068457]], 1.0], ["result: columns outside", false, false, [[false, 1.0], [true, 1.0002904073646548]], 1.0], ["result: what stays", "panels, panel", "panels, panel", [["panel, block", 1.165575750956574], ["block, block", 1.0002904073646548], ["panel, panel", 1.2032916856422002], ["panels, panel", 1.0], ["block, panel", 1.0004331926818486]], 1.0], ["result: rows", 1, 1, [[128, 2.236141911464881], [64, 1.6088604820206787], [32, 1.2955216389109407], [65, 1.1771601345913651], [44, 1.1326658872897455], [16, 1.1389429835963887], [33, 1.1022059363727523], [17, 1.0857828276208592], [26, 1.0687397308200077], [8, 1.0607069441736439], [9, 1.0565849281130861], [12, 1.0437637634128243], [7, 1.0370393721456064], [4, 1.021663439869809], [3, 1.0190657853328642], [5, 1.010506539865037], [2, 1.002399264303367], [1, 1.0]], 1.0], ["result: depth", 64, 64, [[128, 1.000437099616751], [64, 1.0]], 1.0]]','ok',6530.0,9.04808092004988240297e-01,'');
COMMIT;
