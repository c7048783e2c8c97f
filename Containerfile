# The server, and the runtime that blade pods copy into a renderer's image. BASE needs glibc and Python 3.11 or later.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM $BASE
# For a build without an index.
ARG PIP_NO_INDEX=0
ARG PIP_FIND_LINKS=
ENV PATH=/opt/harrow/venv/bin:$PATH

# Dependencies have a layer of their own, so that a change to the code rebuilds in seconds.
COPY pyproject.toml /opt/harrow/source/
RUN python3 -m venv /opt/harrow/venv \
 && python -c 'import tomllib; project = tomllib.load(open("/opt/harrow/source/pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], *project["optional-dependencies"]["postgres"], sep="\n")' \
  | pip install --quiet --no-cache-dir --requirement /dev/stdin

COPY . /opt/harrow/source/
RUN pip install --quiet --no-cache-dir --no-deps /opt/harrow/source \
 && python -m harrow_blade.runtime build /opt/harrow/runtime

USER 65532:65532
ENTRYPOINT ["harrow"]
