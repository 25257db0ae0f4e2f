#!/usr/bin/env bash
# Puts Suricata 8 from Debian's backports into DIRECTORY, with its own libraries, and installs nothing.
# DIRECTORY/suricata then runs it with tcmalloc, the allocator that its manual recommends for speed.
set -euo pipefail

if (($# != 1)); then
  echo "usage: $0 DIRECTORY" >&2
  exit 2
fi
directory=$(realpath -m "$1")
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# shellcheck disable=SC2016 # apt expands this itself
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
if [[ -z $mirror || ! -r $keyring ]]; then
  echo "no Debian mirror is known: run apt-get update, or install debian-archive-keyring and set DEBIAN_MIRROR" >&2
  exit 1
fi

# A private apt tree with nothing installed in it makes apt fetch every library too.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
mkdir -p "$scratch"/{lists/partial,archives/partial} "$directory/tree"
printf "deb [signed-by=$keyring] %s %s main\n" "$mirror" trixie "$mirror" trixie-backports >"$scratch/sources.list"
private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=- \
    -o Dir::State::Lists="$scratch/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$scratch" "$@"
}
private_apt update
private_apt install --download-only --yes --no-install-recommends --target-release trixie-backports \
  suricata libtcmalloc-minimal4t64
find "$scratch/archives" -name '*.deb' -exec dpkg-deb --extract {} "$directory/tree" \;

libraries=$directory/tree/usr/lib/$(uname -m)-linux-gnu
printf '#!/usr/bin/env bash\nexec %q --library-path %q --preload %q %q "$@"\n' "$libraries"/ld-linux-*.so.? \
  "$libraries" "$libraries/libtcmalloc_minimal.so.4" "$directory/tree/usr/bin/suricata" >"$directory/suricata"
chmod +x "$directory/suricata"
"$directory/suricata" -V
