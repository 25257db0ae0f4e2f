#!/usr/bin/env bash
# Builds target/PACKAGE_VERSION_ARCH.deb and prints its path.
#   packaging/build-deb.sh               the probe, from a release build
#   packaging/build-deb.sh --analytics   tapline-analytics, from a release build
#   packaging/build-deb.sh PROGRAM       either program, already built: with DPDK, for example
set -euo pipefail
umask 022
case ${1:-} in
  "") package=tapline program= ;;
  --analytics) package=tapline-analytics program= ;;
  -*) echo "usage: packaging/build-deb.sh [--analytics | PROGRAM]" >&2 && exit 2 ;;
  *) program=$(realpath "$1") ;;
esac
cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
if [[ -z $program ]]; then
  cargo build --locked --release -p "$package"
  program=$target/release/$package
fi

read -r package version < <("$program" --version)
case $package in
  tapline) units=(tapline.service tapline-aaa.service) alerts=alerts.yml ;;
  tapline-analytics) units=(tapline-analytics.service) alerts=analytics-alerts.yml ;;
  *) echo "build-deb: $program is neither tapline nor tapline-analytics" >&2 && exit 2 ;;
esac
# With the time of the commit, apt takes a build of a later commit for an upgrade.
if [[ -e .git ]]; then version+=$(TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=+git%cd); fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/$package
write_file() { mkdir -p "$(dirname "$root/$1")" && cat >"$root/$1"; }

install -D --strip "$program" "$root/usr/bin/$package"
for unit in "${units[@]}"; do
  { tail -n +2 "packaging/$unit" && echo && cat packaging/sandbox.conf; } | write_file "lib/systemd/system/$unit"
done
write_file "etc/$package/$package.toml" <"packaging/$package.toml"
write_file "usr/share/$package/alerts.yml" <"packaging/$alerts"
write_file "usr/share/doc/$package/copyright" <LICENSE
cp -r CHANGELOG.md docs "$root/usr/share/doc/$package/"
chmod -R u=rwX,go=rX "$root/usr/share/doc"

"$program" completions bash | write_file "usr/share/bash-completion/completions/$package"
"$program" completions zsh | write_file "usr/share/zsh/vendor-completions/_$package"
"$program" completions fish | write_file "usr/share/fish/vendor_completions.d/$package.fish"
mkdir -p "$root/usr/share/man/man1"
"$program" manual --pages-dir "$root/usr/share/man/man1"
chmod 644 "$root"/usr/share/man/man1/*
gzip -9n "$root"/usr/share/man/man1/*

architecture=$(dpkg --print-architecture)
echo "/etc/$package/$package.toml" | write_file DEBIAN/conffiles
for script in postinst prerm postrm; do
  sed "s/@UNITS@/${units[*]}/" "packaging/debian/$script" | write_file "DEBIAN/$script"
  chmod 755 "$root/DEBIAN/$script"
done
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/$package")
write_file DEBIAN/control <<TEXT
Package: $package
Version: $version
Architecture: $architecture
Maintainer: The Tapline project
Installed-Size: $(du -sk "$root" | cut -f1)
Section: net
Priority: optional
$(sed "s/@LIBRARIES@/${libraries#*=}/" "packaging/debian/$package.control")
TEXT

mkdir -p "$target"
path=$target/${package}_${version}_$architecture.deb
# xz, the default, takes minutes for the analytics.
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$path" >&2
echo "$path"
