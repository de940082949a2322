//! The hosts whose downloads are recorded without being named.

use std::sync::LazyLock;

use drydock_core::Host;
use reqwest::Url;

/// Each serves published software or data. A host that one of them redirects to counts too.
const PACKAGE_HOSTS: &str = "
    *.debian.org *.ubuntu.com *.launchpad.net *.launchpadcontent.net *.alpinelinux.org
    *.fedoraproject.org *.rockylinux.org *.almalinux.org *.centos.org cdn-ubi.redhat.com
    cdn.amazonlinux.com download.opensuse.org geo.mirror.pkgbuild.com
    apt.llvm.org apt.postgresql.org deb.nodesource.com download.docker.com packages.microsoft.com
    packages.cloud.google.com developer.download.nvidia.com

    pypi.org pypi.python.org files.pythonhosted.org bootstrap.pypa.io www.python.org
    astral.sh *.astral.sh install.python-poetry.org download.pytorch.org download-r2.pytorch.org
    pypi.nvidia.com conda.anaconda.org api.anaconda.org repo.anaconda.com micro.mamba.pm
    prefix.dev *.prefix.dev pixi.sh

    registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com nodejs.org get.pnpm.io bun.sh bun.com
    deno.land dl.deno.land jsr.io npm.jsr.io cdn.playwright.dev playwright.download.prss.microsoft.com

    crates.io index.crates.io static.crates.io sh.rustup.rs static.rust-lang.org
    proxy.golang.org sum.golang.org go.dev dl.google.com
    rubygems.org index.rubygems.org repo.maven.apache.org repo1.maven.org services.gradle.org
    plugins.gradle.org archive.apache.org downloads.apache.org dlcdn.apache.org api.nuget.org
    repo.packagist.org getcomposer.org hackage.haskell.org downloads.haskell.org opam.ocaml.org
    cran.r-project.org cloud.r-project.org bioconductor.org www.cpan.org cpan.metacpan.org
    repo.hex.pm pkg.julialang.org ftp.gnu.org cdn.kernel.org downloads.sourceforge.net

    github.com api.github.com codeload.github.com *.githubusercontent.com gitlab.com bitbucket.org
    codeberg.org huggingface.co *.hf.co
";

/// Whether `url` is on a package host, at its usual port.
pub fn is_package_host(url: &Url) -> bool {
    static HOSTS: LazyLock<Vec<Host>> =
        LazyLock::new(|| PACKAGE_HOSTS.split_whitespace().flat_map(str::parse).collect());
    url.port().is_none() && HOSTS.iter().any(|host| host.admits(host_of(url)))
}

/// The host of `url`, in the form that [`Host::admits`] takes.
pub fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.')
}

/// The scheme, host and port of `url`, such as `https://pypi.org`.
pub fn origin_of(url: &Url) -> String {
    url.origin().ascii_serialization()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_host_is_known_by_its_whole_name_and_its_usual_port() {
        assert!(PACKAGE_HOSTS.split_whitespace().all(|host| host.parse::<Host>().is_ok()));
        for (url, expected) in [
            ("http://deb.debian.org/debian", true),
            ("https://PyPI.org:443/simple/", true),
            ("https://pypi.org:8443/", false),
            ("https://pypi.org.example.com/", false),
            ("https://pypi.org@example.com/", false),
            ("https://notdebian.org/", false),
        ] {
            assert_eq!(is_package_host(&url.parse().unwrap()), expected, "{url}");
        }
    }
}
