# The server, and the runtime that blade pods copy into a renderer's image. BASE needs glibc and Python 3.11 or later.
ARG BASE=python:3.11-slim-bookworm

FROM $BASE AS requirements
COPY pyproject.toml /
RUN python3 -c 'import tomllib; project = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
print(*sum(project["optional-dependencies"].values(), project["dependencies"]), sep="\n")' >/requirements.txt

FROM $BASE
# For a build without an index.
ARG PIP_NO_INDEX=0
ARG PIP_FIND_LINKS=
ENV PATH=/opt/harrow/venv/bin:$PATH

# Dependencies have a layer of their own, which a change to the code leaves alone.
# The Kubernetes client's generated models are most of their source, and are never imported.
COPY --from=requirements /requirements.txt /opt/harrow/
RUN python3 -m venv /opt/harrow/venv \
 && pip install --quiet --no-cache-dir --no-compile --requirement /opt/harrow/requirements.txt \
 && python -m compileall -q -j0 -x '/client/(api|models)/[a-z]|/tests?/' /opt/harrow/venv/lib

COPY . /opt/harrow/source/
RUN pip install --quiet --no-cache-dir --no-deps /opt/harrow/source \
 && python -m harrow_blade.runtime build /opt/harrow/runtime

USER 65532:65532
ENTRYPOINT ["harrow"]
