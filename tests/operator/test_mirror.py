from harrow_operator.mirror import Mirror


def job(uid, version):
    return {"metadata": {"name": "shot", "uid": uid, "resourceVersion": str(version)}}


def test_late_news_neither_undoes_an_edit_nor_revives_a_deleted_object():
    mirror = Mirror("Job")
    mirror.put(job("a", 10))
    mirror.put(job("a", 9))
    assert mirror.objects == {"shot": job("a", 10)}
    mirror.drop(job("a", 10))
    mirror.put(job("a", 11))
    assert mirror.objects == {}


def test_a_namesake_replaces_the_old_object_and_outlives_its_late_deletion():
    mirror, told = Mirror("Job"), []
    mirror.listeners.append(lambda body: told.append(body["metadata"]["uid"]))
    mirror.put(job("a", 1))
    mirror.put(job("b", 3))
    assert told == ["a", "a", "b"]
    mirror.drop(job("a", 2))
    assert mirror.holds("shot", "b")
