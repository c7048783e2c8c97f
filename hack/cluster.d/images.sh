# Images for the test cluster, made without a registry and kept in $CACHE.

buildah() { command buildah --root "$CACHE/images" --runroot "$CACHE/images-run" "$@"; }

# image_from NAME FILL...: unless it exists, make image NAME from what `FILL... FOLDER` puts into a folder.
image_from() {
  local name=$1 container
  shift
  buildah inspect --type image "localhost/$name" >/dev/null 2>&1 && return
  echo "Making the image $name"
  container=$(buildah from scratch)
  "$@" "$(buildah mount "$container")"
  buildah config --cmd "sleep inf" --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
  buildah commit --quiet --rm "$container" "localhost/$name" >/dev/null
}

fill_busybox() {
  mkdir "$1/bin"
  cp /bin/busybox "$1/bin/"
  chroot "$1" /bin/busybox --install -s /bin
}

# fill_debian VARIANT PACKAGES FOLDER: this machine's release, from the mirror that its apt uses.
fill_debian() {
  local release mirror
  release=$(. /etc/os-release && echo "$VERSION_CODENAME")
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
  mmdebstrap --quiet --variant="$1" --include="$2" --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' "$release" "$3" "$mirror"
}

# load_image NAME [NAME_ON_THE_NODE]
load_image() { buildah push --quiet "localhost/$1" "docker-archive:/dev/stdout:${2:-$1}" | import_image "${2:-$1}"; }

load_busybox() {
  image_from local/busybox:1 fill_busybox
  load_image local/busybox:1 local/pause:1
  load_image local/busybox:1
}

# The build takes its packages from a folder, so that only this machine's pip has to know how to reach an index.
download_wheels() {
  local wanted version
  wanted=$(.venv/bin/python -c 'import tomllib
file = tomllib.load(open("pyproject.toml", "rb"))
project = file["project"]
print(*file["build-system"]["requires"], *sum(project["optional-dependencies"].values(), project["dependencies"]), sep="\n")')
  [ "$wanted" != "$(cat "$CACHE/wheels.txt" 2>/dev/null)" ] || return 0
  echo "Downloading the image's Python packages"
  version=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  .venv/bin/pip download -qq --only-binary :all: --python-version "$version" --dest "$CACHE/wheels" -r <(echo "$wanted")
  echo "$wanted" >"$CACHE/wheels.txt"
}

# Leaves the tag of local/harrow, which follows its content, in $CACHE/tag.
build_images() {
  local wheels povray
  download_wheels &
  wheels=$!
  image_from local/python:1 fill_debian essential python3,python3-venv,libstdc++6,ca-certificates
  image_from local/povray:1 fill_debian extract povray &
  povray=$!
  wait $wheels
  echo "Building the Containerfile"
  buildah build --quiet --layers --isolation chroot --pull-never --volume "$CACHE/wheels:/wheels:ro" \
    --build-arg BASE=localhost/local/python:1 --build-arg PIP_NO_INDEX=1 --build-arg PIP_FIND_LINKS=/wheels \
    --iidfile "$CACHE/id" --tag localhost/local/harrow:built . >/dev/null
  wait $povray
  sed 's/.*://' "$CACHE/id" | cut -c1-12 >"$CACHE/tag"
}
