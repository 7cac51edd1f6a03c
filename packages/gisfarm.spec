# bin/package lays the files out, and defines `tree`, `gisfarm_version` and `today`.

# The bundled libraries are private: they provide nothing, and are not stripped or rewritten.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w9.zstdio

Name:           gisfarm
Version:        %{gisfarm_version}
Release:        1.el9
Summary:        Grid information provider for batch farms
License:        LicenseRef-gisfarm AND Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND LGPL-2.1-or-later AND LGPL-3.0-only AND MIT AND ZPL-2.1
Packager:       The gisfarm developers <gisfarm@localhost>
Group:          System Environment/Daemons
AutoReqProv:    no
Requires:       python(abi) = 3.9
Requires:       libc.so.6(GLIBC_2.34)(64bit) libgcc_s.so.1()(64bit) libstdc++.so.6()(64bit) libz.so.1()(64bit)
Requires:       tzdata
Requires(post): python(abi) = 3.9
Requires(post): findutils shadow-utils
Requires(preun): findutils util-linux
# Unlike Debian's, this slapd is not started by its package. It and glue-schema are in EPEL.
Recommends:     openldap-servers openldap-clients glue-schema

%description
gisfarm reads Slurm, PBS, LSF, HTCondor or Grid Engine and publishes its
queues, jobs, nodes and reservations in an LDAP directory.

%install
cp -a %{tree}/. %{buildroot}

%post
/usr/lib/gisfarm/hook add_user compile reload

%preun
[ "$1" != 0 ] || /usr/lib/gisfarm/hook stop clean

%postun
if [ "$1" != 0 ]; then
    # Only now are the last release's files gone.
    /usr/lib/gisfarm/hook compile restart
elif [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%dir /etc/gisfarm
%config(noreplace) /etc/gisfarm/gisfarm.yaml
/usr/bin/*
/usr/lib/gisfarm
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/gisfarm
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/gisfarm
%doc /usr/share/man/man1/*
%license /usr/share/licenses/gisfarm

%changelog
* %{today} The gisfarm developers <gisfarm@localhost> - %{version}-%{release}
- See CHANGELOG.rst.
