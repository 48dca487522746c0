//! Real gh and git under `examples/github`, against stand-ins that agree to everything.

use super::git::{PASSWORD, serve};
use crate::inspect::{Ca, Https};
use crate::support::{CHECKOUT, World};

const API: &str = r#"
    const url = 'https://github.com/acme/app/pull/7', query = body.length && JSON.parse(body).query;
    const pullRequest = { id: 'PR_7', number: 7, url };
    const repository = { id: 'R_1', name: 'app', owner: { login: 'acme' }, hasIssuesEnabled: true,
        viewerPermission: 'WRITE', defaultBranchRef: { name: 'main' }, pullRequests: { nodes: [] }, pullRequest };
    const answers = {
        createPullRequest: { createPullRequest: { pullRequest } },
        addComment: { addComment: { commentEdge: { node: { url: url + '#issuecomment-1' } } } },
        pullRequestTemplates: { repository: { pullRequestTemplates: [] } },
        'repository(': { repository },
    };
    const data = Object.entries(answers).find(([word]) => query && query.includes(word))?.[1] ?? {};
    res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(query ? { data } : repository));
"#;

#[test]
fn gh_opens_and_comments_on_a_pull_request_and_cannot_fork_or_create_a_gist_or_an_issue() {
    let world = World::new();
    let ca = Ca::new(&world);
    let (git, api) = (serve(&world, &ca, "github.com"), Https::start(&world, &ca, "api.github.com", API));
    let example = std::fs::read(format!("{CHECKOUT}/examples/github/box.toml")).unwrap();
    world.write("../github.toml", example);
    let manifest = format!(
        "extends = ['github.toml']\n[network]\nca_files = ['{}']\n\
         resolve = {{ 'github.com' = '127.0.0.1:{}', 'api.github.com' = '127.0.0.1:{}' }}\n",
        ca.file, git.port, api.port
    );
    world.manifest(&manifest);
    let sh = |script: &str| world.sh(&[], script).env("GH_TOKEN", PASSWORD).output();

    let work = "set -e; git clone -q https://github.com/acme/app .; git switch -qc agent/x; git commit -qm fix --allow-empty
        git push -qu origin agent/x; gh pr create --title Fix --body Text; gh pr comment 7 --body Done
        gh api --silent repos/acme/app/pulls -f title=Fix -f head=agent/x -f base=main; echo \"$GH_TOKEN\"";
    sh(work).code(0).stdout_has("pull/7\n").stdout_has("#issuecomment-1").stdout_lacks(PASSWORD);
    let sent = api.requests();
    assert!(sent.iter().all(|request| request["headers"]["authorization"] == format!("token {PASSWORD}")));
    assert!(sent.iter().any(|request| request["body"].as_str().unwrap().contains("createPullRequest")));

    let refused = [
        ("gh repo fork acme/app --clone=false", "\"POST /repos/acme/app/forks\" to allow"),
        ("echo text | gh gist create -", "\"POST /gists\" to allow"),
        ("gh issue create --title A --body B", "mutation createIssue is not in mutations"),
        ("gh api repos/acme/app/issues -f title=A", "\"POST /repos/acme/app/issues\" to allow"),
        (
            "gh api graphql -f query='mutation { addComment: createIssue(input: {}) { id } }'",
            "createIssue is not in",
        ),
        (
            "gh api graphql -f query='mutation { cloneTemplateRepository(input: {}) { id } }'",
            "Repository is not in",
        ),
        ("gh repo view acme/other --json name", "needs name = \"app\""),
        ("git push origin HEAD:main", "[remote rejected] HEAD -> main"),
    ];
    for (command, wanted) in refused {
        sh(&format!("({command}) 2>&1")).code(1).stdout_has("stockade: ").stdout_has(wanted);
    }
    for request in &api.requests()[sent.len()..] {
        let body = request["body"].as_str().unwrap();
        assert!(
            request["url"] == "/graphql" && !body.contains("mutation") || request["method"] == "GET",
            "{request}"
        );
    }

    world.manifest(manifest + "[[http]]\nhost = 'api.github.com'\nallow = ['POST /gists']");
    sh("echo text | gh gist create -").code(0);
    assert_eq!(api.lines().last().unwrap(), "POST /gists");
}
