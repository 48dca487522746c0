//! git over ssh, with the key in an agent outside the box.

use super::*;

/// A script outside the box, run by a user that is not root and has a name, as OpenSSH requires.
fn as_service(world: &World, script: &str) -> Cmd {
    world.write("../outside/passwd", "service:x:1234:1234::/:/bin/sh\n");
    let enter =
        "mount -n --bind passwd /etc/passwd && exec setpriv --inh-caps -all --ambient-caps -all \"$@\"";
    let unshare = ["unshare", "--mount", "--map-user=1234", "--map-group=1234", "--keep-caps"];
    world.host(&["sh", "-ec", script]).under(&["sh", "-c", enter, "-"]).under(&unshare).cwd(&world.outside)
}

#[test]
fn git_clones_and_pushes_over_ssh_through_a_granted_agent_socket() {
    let world = World::new();
    let (outside, sshd) = (&world.outside, which("sshd"));
    let serve = format!(
        "for key in host id; do ssh-keygen -q -t ed25519 -N '' -f $key; done
         echo \"git.test $(cat host.pub)\" >../work/known
         git init -q --bare -b main app.git
         exec {sshd} -De -f /dev/null -h $PWD/host -o ListenAddress=127.5.0.7:2207 -o PidFile=none \
             -o StrictModes=no -o AuthorizedKeysFile=$PWD/id.pub 2>&1"
    );
    let mut server = as_service(&world, &serve).spawn();
    server.expect("Server listening");
    let socket = format!("{outside}/agent");
    let mut agent = as_service(&world, &format!("exec ssh-agent -D -a {socket}")).spawn();
    agent.expect("SSH_AUTH_SOCK");
    as_service(&world, "ssh-add id").env("SSH_AUTH_SOCK", &socket).ok();

    let run = |sockets: &str| {
        world.manifest(format!(
            "[agent]\npass_env = ['SSH_AUTH_SOCK']
             [capabilities]\nfs_read = ['work']\nnetwork = ['git.test:22']\nsockets = [{sockets}]
             [network]\nresolve = {{ 'git.test' = '127.5.0.7:2207' }}"
        ));
        let script = format!(
            "set -e; export GIT_SSH_COMMAND=\"ssh -o BatchMode=yes -o UserKnownHostsFile=$PWD/known\"
             test ! -e {outside}/id; cd /tmp; git clone -q service@git.test:{outside}/app.git; cd app
             git -c user.name=A -c user.email=a@b.test commit -q --allow-empty -m pushed; git push -q origin HEAD:main"
        );
        world.sh(&[], &script).env("SSH_AUTH_SOCK", &socket).output()
    };
    run("").code(128).stderr_has("Permission denied");
    run("'${SSH_AUTH_SOCK}'").code(0);
    assert_eq!(world.targets("socket", "allow"), [&*socket; 2]);
    world.host(&["git", "-C", "../outside/app.git", "log", "--format=%s"]).ok().stdout_is("pushed\n");
}
