BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE attempt (
	jid BIGINT NOT NULL, 
	tid INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	cid INTEGER NOT NULL, 
	blade VARCHAR NOT NULL, 
	host VARCHAR NOT NULL, 
	slots INTEGER NOT NULL, 
	started DOUBLE NOT NULL, 
	holding VARCHAR, 
	stopping VARCHAR, 
	ended DOUBLE, 
	outcome VARCHAR NOT NULL, 
	reason VARCHAR NOT NULL, 
	code INTEGER, 
	cpu_seconds DOUBLE, 
	peak_memory BIGINT, 
	PRIMARY KEY (jid, tid, number)
)
 WITHOUT ROWID

;
INSERT INTO "attempt" VALUES(1,1,1,1,'node1','node1',1,1.79887950517315912241e+09,NULL,NULL,1.79887950519112682339e+09,'succeeded','exit code 0',0,1.0,1);
INSERT INTO "attempt" VALUES(1,2,1,2,'node1','node1',1,1.79887950517359519004e+09,NULL,NULL,1.79887950519508504863e+09,'succeeded','exit code 0',0,1.0,1);
INSERT INTO "attempt" VALUES(2,1,1,1,'node1','node1',1,1.79887950520783209806e+09,NULL,NULL,1.7988795052143108844e+09,'failed','exit code 3; retry 1 of 1 follows',3,1.0,1);
INSERT INTO "attempt" VALUES(2,1,2,1,'node1','node1',1,1.79887950521460366249e+09,NULL,NULL,1.7988795052234919071e+09,'failed','exit code 4',4,1.0,1);
INSERT INTO "attempt" VALUES(3,1,1,1,'node1','node1',1,1.79887950523099040978e+09,NULL,NULL,1.79887950524783658988e+09,'succeeded','exit code 0',0,1.0,1);
INSERT INTO "attempt" VALUES(4,2,1,2,'node1','node1',1,1.79887950534912443158e+09,NULL,NULL,1.79887950538099050529e+09,'succeeded','exit code 0',0,1.0,1);
INSERT INTO "attempt" VALUES(4,3,1,3,'node1','node1',1,1.79887950538110947609e+09,'[[1, 0, 0, 0], ["render"]]',NULL,NULL,'','',NULL,NULL,NULL);
INSERT INTO "attempt" VALUES(5,1,1,1,'node1','node1',1,1.79887950539869809155e+09,'[[1, 0, 0, 0], ["nuke"]]',NULL,NULL,'','',NULL,NULL,NULL);
CREATE TABLE document (
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	body VARCHAR NOT NULL, 
	PRIMARY KEY (kind, name)
);
INSERT INTO "document" VALUES('counter','jid','6');
INSERT INTO "document" VALUES('token','admin','{"user": "admin", "role": "admin", "created": 1798879504.8914897, "digest": "8a4262eff0d9dc6acd8a878c0fc549819590803e0b59a625798fa1ed809c0705"}');
INSERT INTO "document" VALUES('token','blade','{"user": "blade", "role": "blade", "created": 1798879504.8915398, "digest": "13a5eb683df699fc7e87b43722a838219a565d6854a3e43357389f6708b59a68"}');
INSERT INTO "document" VALUES('branch created','/','1798879504.9360821');
INSERT INTO "document" VALUES('Limit','nuke','{"apiVersion": "harrow.farm/v1alpha1", "kind": "Limit", "metadata": {"name": "nuke", "uid": "8e40b94d-9f5e-45f0-b2b6-567e5eb59dcc", "generation": 1}, "spec": {"max": 2}}');
INSERT INTO "document" VALUES('Tier','dailies','{"apiVersion": "harrow.farm/v1alpha1", "kind": "Tier", "metadata": {"name": "dailies", "uid": "3db18119-72fa-4d20-9a19-47f391467bb1", "generation": 1}, "spec": {"priority": 80.0}}');
INSERT INTO "document" VALUES('Pool','comp','{"apiVersion": "harrow.farm/v1alpha1", "kind": "Pool", "metadata": {"name": "comp", "uid": "2ad63c47-cd4f-4a70-a037-5464fc9c5d24", "generation": 1}, "spec": {}}');
INSERT INTO "document" VALUES('Branch','train','{"apiVersion": "harrow.farm/v1alpha1", "kind": "Branch", "metadata": {"name": "train", "uid": "f9640144-3e8f-4aea-b640-718df93e8d1a", "generation": 1}, "spec": {"path": "/train", "maxRunningTasks": 7}}');
INSERT INTO "document" VALUES('branch created','/train','1798879505.0762763');
INSERT INTO "document" VALUES('token','alice','{"user": "alice", "role": "user", "created": 1798879505.112109, "digest": "dcc63ba8c4f828c7348d464307c6bce3278330d03524422ae6289605711f4dd5"}');
INSERT INTO "document" VALUES('saved filters','admin','{"mine": {"owner": "alice"}}');
INSERT INTO "document" VALUES('host','node2','{"closed": true, "benched_until": 0}');
INSERT INTO "document" VALUES('blade','node1','{"name": "node1", "host": "node1", "capacity": [2, 1000, 1073741824, 0], "provides": [], "pools": [], "excluded_pools": [], "pool": "", "size": "", "address": "127.0.0.1", "credential": "token blade", "instance": "first"}');
INSERT INTO "document" VALUES('blade settings','node1','{"excluded_pools": ["comp"]}');
CREATE TABLE event (
	number INTEGER NOT NULL, 
	jid BIGINT NOT NULL, 
	time DOUBLE NOT NULL, 
	who VARCHAR NOT NULL, 
	action VARCHAR NOT NULL, 
	detail VARCHAR NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "event" VALUES(1,0,1.79887950497378635399e+09,'admin','create','Limit nuke {"max": 2}');
INSERT INTO "event" VALUES(2,0,1.79887950500335216516e+09,'admin','create','Tier dailies {"priority": 80.0}');
INSERT INTO "event" VALUES(3,0,1.79887950502216887476e+09,'admin','create','Pool comp {}');
INSERT INTO "event" VALUES(4,0,1.79887950507610702515e+09,'admin','create','Branch /train {"path": "/train", "maxRunningTasks": 7}');
INSERT INTO "event" VALUES(5,0,1.79887950511213278769e+09,'admin','create','token alice with the role user');
INSERT INTO "event" VALUES(6,0,1.79887950514487576485e+09,'admin','close','host node2');
INSERT INTO "event" VALUES(7,1,1.79887950517239880556e+09,'admin','submit','');
INSERT INTO "event" VALUES(8,1,1.79887950519513893123e+09,'harrow','succeeded','');
INSERT INTO "event" VALUES(9,2,1.7988795052076625824e+09,'admin','submit','');
INSERT INTO "event" VALUES(10,2,1.79887950522353148464e+09,'harrow','failed','');
INSERT INTO "event" VALUES(11,3,1.7988795052308964729e+09,'admin','submit','');
INSERT INTO "event" VALUES(12,3,1.79887950524789452548e+09,'harrow','succeeded','');
INSERT INTO "event" VALUES(13,3,1.7988795052819509506e+09,'admin','delete','');
INSERT INTO "event" VALUES(14,4,1.79887950534901571277e+09,'admin','submit','');
INSERT INTO "event" VALUES(15,5,1.79887950539851713179e+09,'admin','submit','');
INSERT INTO "event" VALUES(16,6,1.79887950541330027577e+09,'admin','submit','');
INSERT INTO "event" VALUES(17,0,1.79887950543884730337e+09,'admin','edit','blade node1 {"excludedPools": ["comp"]}');
CREATE TABLE expansion (
	jid BIGINT NOT NULL, 
	first_tid INTEGER NOT NULL, 
	tid INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	part INTEGER NOT NULL, 
	parent INTEGER NOT NULL, 
	fragment BLOB NOT NULL, 
	PRIMARY KEY (jid, first_tid, tid, attempt, part)
);
INSERT INTO "expansion" VALUES(4,3,2,1,0,2,X'939195A56672616D65029091930392A672656E646572A56672616D650081A26964B35F5F54525F455850414E445F4348554E4B5F5F9181AE6F7074696F6E616C4C696D69747391A672656E64657290');
CREATE TABLE job (
	jid BIGINT NOT NULL, 
	manifest VARCHAR NOT NULL, 
	memo VARCHAR NOT NULL, 
	counts VARCHAR NOT NULL, 
	submitted DOUBLE NOT NULL, 
	script VARCHAR, 
	started DOUBLE, 
	ended DOUBLE, 
	deleted DOUBLE, 
	failed BOOLEAN NOT NULL, 
	live BOOLEAN NOT NULL, 
	PRIMARY KEY (jid)
);
INSERT INTO "job" VALUES(1,'{"apiVersion": "harrow.farm/v1alpha1", "kind": "Job", "metadata": {"name": "succeeded", "annotations": {"harrow.farm/submitted": "true"}, "uid": "bb49435c-2607-43f3-bd71-e34e23278b72", "generation": 1}, "spec": {"owner": "alice", "tier": "dailies", "steps": [{"name": "main", "command": ["render", "$(FRAME)"], "frames": "1-2"}]}}','{"branch": "/", "awaited": [], "closing_for": "", "marks": {}, "edits": {}, "approved": [], "halted": "", "paused_at": 0, "logs_removed": 0, "store_lost": ""}','[0, 0, 0, 0, 2, 0, 0]',1.79887950516999650003e+09,NULL,1.79887950517315912241e+09,1798879505.19513,NULL,0,0);
INSERT INTO "job" VALUES(2,'{"apiVersion": "harrow.farm/v1alpha1", "kind": "Job", "metadata": {"name": "failed", "annotations": {"harrow.farm/submitted": "true"}, "uid": "2ba9ec00-6729-4297-ae82-c2fef9121c1a", "generation": 1}, "spec": {"owner": "admin", "steps": [{"retries": 1, "name": "sim", "command": ["simulate"]}]}}','{"branch": "/", "awaited": [], "closing_for": "", "marks": {}, "edits": {}, "approved": [], "halted": "", "paused_at": 0, "logs_removed": 0, "store_lost": ""}','[0, 0, 0, 1, 0, 0, 0]',1.79887950520733165744e+09,NULL,1.79887950520783209806e+09,1.7988795052235236168e+09,NULL,1,0);
INSERT INTO "job" VALUES(3,'{"apiVersion": "harrow.farm/v1alpha1", "kind": "Job", "metadata": {"name": "deleted", "annotations": {"harrow.farm/submitted": "true"}, "uid": "95798ec1-cec9-48d8-a4d1-1bfdab5f0624", "generation": 1}, "spec": {"owner": "admin", "steps": [{"name": "main", "command": ["render"]}]}}','{"branch": "/", "awaited": [], "closing_for": "", "marks": {}, "edits": {}, "approved": [], "halted": "", "paused_at": 0, "logs_removed": 0, "store_lost": ""}','[0, 0, 0, 0, 1, 0, 0]',1.79887950523060703277e+09,NULL,1.79887950523099040978e+09,1.79887950524788761143e+09,1.79887950528186154361e+09,0,0);
INSERT INTO "job" VALUES(4,'{"apiVersion": "harrow.farm/v1alpha1", "kind": "Job", "metadata": {"name": "zo-s-shot-335250", "generateName": "zo-s-shot-", "annotations": {"harrow.farm/submitted": "true"}, "uid": "e872a6d4-2ad1-4231-ad8e-60c9a920195c", "generation": 1}, "spec": {"owner": "admin", "title": "Zo\u00eb''s shot", "pool": "default", "branch": "/", "workingDir": "/shows/train", "spooled": {"graph": "ad233621873a47e4bf71a855c30288d4", "attributes": {"maxcid": "2"}}}}','{"branch": "/", "awaited": [], "closing_for": "", "marks": {}, "edits": {}, "approved": [], "halted": "", "paused_at": 0, "logs_removed": 0, "store_lost": ""}','[1, 0, 1, 0, 0, 0, 0]',1.79887950534864449496e+09,'ad233621873a47e4bf71a855c30288d4',1.79887950534912443158e+09,NULL,NULL,0,1);
INSERT INTO "job" VALUES(5,'{"apiVersion": "harrow.farm/v1alpha1", "kind": "Job", "metadata": {"name": "running", "annotations": {"harrow.farm/submitted": "true"}, "uid": "57cf0adb-aac2-4280-95f7-434ea877ceb6", "generation": 1}, "spec": {"owner": "admin", "branch": "/train", "limits": ["nuke"], "steps": [{"name": "main", "command": ["comp", "$(FRAME)"], "frames": "1-3"}]}}','{"branch": "/train", "awaited": [], "closing_for": "", "marks": {}, "edits": {}, "approved": [], "halted": "", "paused_at": 0, "logs_removed": 0, "store_lost": ""}','[0, 2, 1, 0, 0, 0, 0]',1.79887950539002251628e+09,NULL,1.79887950539869809155e+09,NULL,NULL,0,1);
INSERT INTO "job" VALUES(6,'{"apiVersion": "harrow.farm/v1alpha1", "kind": "Job", "metadata": {"name": "waiting", "annotations": {"harrow.farm/submitted": "true"}, "uid": "18269454-9090-47ae-a017-576a4ee396e6", "generation": 1}, "spec": {"owner": "admin", "afterJobs": ["running"], "steps": [{"name": "main", "command": ["publish"]}]}}','{"branch": "/", "awaited": ["running"], "closing_for": "", "marks": {}, "edits": {}, "approved": [], "halted": "", "paused_at": 0, "logs_removed": 0, "store_lost": ""}','[0, 1, 0, 0, 0, 0, 0]',1.79887950540976190565e+09,NULL,NULL,NULL,NULL,0,1);
CREATE TABLE script (
	name VARCHAR NOT NULL, 
	created DOUBLE NOT NULL, 
	fragment BLOB NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "script" VALUES('ad233621873a47e4bf71a855c30288d4',1.79887950532609319689e+09,X'939295A56D6F76696500910291930192A6656E636F6465A56D6F76696500C095A56D616B6572019091930292A46D616B65A66672616D657301C09281AE6F7074696F6E616C4C696D69747391A6656E636F646582AE6F7074696F6E616C4C696D69747391A46D616B65AA6174747269627574657381A6657870616E64A13190');
CREATE TABLE task (
	jid BIGINT NOT NULL, 
	tid INTEGER NOT NULL, 
	state VARCHAR NOT NULL, 
	reason VARCHAR NOT NULL, 
	changed DOUBLE NOT NULL, 
	attempts INTEGER NOT NULL, 
	history VARCHAR, 
	PRIMARY KEY (jid, tid)
)
 WITHOUT ROWID

;
INSERT INTO "task" VALUES(1,1,'done','',1.79887950519126892092e+09,1,NULL);
INSERT INTO "task" VALUES(1,2,'done','',1.79887950519521832466e+09,1,NULL);
INSERT INTO "task" VALUES(2,1,'error','exit code 4',1.79887950522369527818e+09,2,'{"command": 0, "retries": 1, "losses": 0, "resumes": 0, "failed_hosts": ["node1"], "avoid_until": 1798880105.2143333, "not_before": 0, "memory": 0, "blade": ""}');
INSERT INTO "task" VALUES(3,1,'done','',1.79887950524801182748e+09,1,NULL);
INSERT INTO "task" VALUES(4,2,'blocked','',1.79887950538118672376e+09,1,'{"command": 1, "retries": 0, "losses": 0, "resumes": 0, "failed_hosts": [], "avoid_until": 0, "not_before": 0, "memory": 0, "blade": ""}');
INSERT INTO "task" VALUES(4,3,'active','',1.79887950538118672376e+09,1,NULL);
INSERT INTO "task" VALUES(5,1,'active','',1.79887950539883780475e+09,1,NULL);
CREATE INDEX ix_event_jid ON event (jid);
COMMIT;
