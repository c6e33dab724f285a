site_name: Sandfarm
site_dir: .cache/site
strict: true
hooks: [docs/generated.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would come from a CDN.
  navigation_depth: 2
extra_css: [style.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            inherited_members: true

nav:
  - index.md
  - tutorial.md
  - Use a farm:
      - how-to/sandboxes.md
      - how-to/jobs.md
      - how-to/evaluate.md
      - how-to/watch.md
      - how-to/saving.md
      - how-to/network.md
      - how-to/templates.md
      - how-to/registries.md
      - how-to/interpreter.md
      - how-to/e2b.md
      - how-to/harnesses.md
  - Host a farm:
      - hosting/farm.md
      - hosting/compose.md
      - hosting/kubernetes.md
      - hosting/systemd.md
      - hosting/aws.md
      - hosting/other-clouds.md
      - hosting/hardware-report.md
      - hosting/sizing.md
      - hosting/hosts.md
      - hosting/projects.md
      - hosting/backup.md
      - hosting/upgrade.md
      - hosting/troubleshooting.md
  - Reference:
      - reference/client.md
      - reference/commands.md
      - reference/http.md
      - reference/settings.md
      - reference/formats.md
      - reference/performance.md
      - reference/dependencies.md
      - glossary.md
  - Explanation:
      - explanation/architecture.md
      - explanation/storage.md
      - explanation/security.md
      - explanation/faults.md
      - explanation/tested.md
