# `sb agent add` writes these entries, with a token_sha256 for each new key.
agents:
  claude:
    grants:
      "*": "*"
    deny:
      github: [delete_*, merge_*]

  reviewer:
    grants:
      files: [read_*, list_*, search_files]
      git: [git_log, git_show, git_diff*]
