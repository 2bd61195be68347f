# Cargo has stripped the binary.
%global debug_package %{nil}
%global _build_id_links none

Name: inbounds
Version: 0.2.0
Release: 1%{?dist}
Summary: Run a command that can write only inside its checkout
# inbounds itself is MIT OR Apache-2.0. packaging/build adds the licences of what is linked in.
License: %{?binary_license}%{!?binary_license:%{error:run packaging/build rpm, which defines binary_license}}
# packaging/build makes this archive.
Source0: %{name}-%{version}.tar.gz
# Also cargo on PATH, from rustup or the distribution, as new as the rust-version in Cargo.toml.
BuildRequires: binutils gcc glibc-static
# The binary is static.
AutoReq: no

%description
inbounds runs a coding agent, a build or a CI job so that it reads what its
user can read and writes only beneath one directory. The kernel enforces this
with a read-only mount namespace and Landlock. It needs no privileges.

%prep
%setup -q

%build
packaging/compile

%install
packaging/install %{buildroot}%{_prefix}

%files
%{_bindir}/inbounds
%{_datadir}/inbounds
%{_datadir}/bash-completion
%{_datadir}/fish
%{_datadir}/zsh
%{_mandir}/man?/*
%doc %{_datadir}/doc/inbounds
%license %{_datadir}/licenses/inbounds

%changelog
* Sat Jan 02 2027 Inbounds maintainers <maintainers@users.noreply.inbounds.example> - 0.2.0-1
- See CHANGELOG.md.

* Fri Dec 25 2026 Inbounds maintainers <maintainers@users.noreply.inbounds.example> - 0.1.0-1
- First release.
