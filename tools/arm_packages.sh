#!/bin/sh
# Unpacks Debian's ARM builds of the libraries into the folder that is the argument. It installs nothing.
set -eu
mkdir -p "$1/apt/partial"
cd "$1"
apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null
  -o Dir::State::Lists=$PWD/apt -o Dir::Cache=$PWD/apt -o APT::Sandbox::User=$(id -un)"
$apt update
$apt download libfmt-dev libfmt9 libgtest-dev librapidcheck-dev libsnappy-dev libsodium-dev googletest libgmock-dev
for package in *.deb; do dpkg -x "$package" .; done
