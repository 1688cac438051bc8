# Save this in .github/workflows, and varve-branch as ci/varve-branch. ci/test stands for your tests.
name: Tests on a branch of the database
on:
  pull_request:
    types: [opened, reopened, synchronize, closed]
permissions:
  contents: read
concurrency: database-${{ github.event.number }}
env:
  VARVE_API: ${{ vars.VARVE_API }}
  VARVE_PARENT: prod/ci
  VARVE_TOKEN: ${{ secrets.VARVE_TOKEN }}
  PR: ${{ github.event.number }}

jobs:
  test:
    if: github.event.action != 'closed'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: |
          # Each push begins with fresh data.
          bash ci/varve-branch delete "pr-$PR"
          DATABASE_URL=$(bash ci/varve-branch create "pr-$PR")
          echo "::add-mask::$DATABASE_URL"
          DATABASE_URL=$DATABASE_URL ci/test

  delete-branch:
    if: github.event.action == 'closed'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: bash ci/varve-branch delete "pr-$PR"
