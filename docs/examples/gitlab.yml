# Add this to .gitlab-ci.yml, and save varve-branch as ci/varve-branch. ci/test stands for your
# tests. The image needs bash, curl and jq. Set VARVE_API, and VARVE_TOKEN as a masked variable.
variables:
  VARVE_PARENT: prod/ci

test:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  resource_group: database-$CI_MERGE_REQUEST_IID
  script:
    # Each push begins with fresh data.
    - bash ci/varve-branch delete "pr-$CI_MERGE_REQUEST_IID"
    - DATABASE_URL=$(bash ci/varve-branch create "pr-$CI_MERGE_REQUEST_IID")
    - DATABASE_URL=$DATABASE_URL ci/test

delete-branch:
  stage: .post
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: always
  resource_group: database-$CI_MERGE_REQUEST_IID
  script:
    - bash ci/varve-branch delete "pr-$CI_MERGE_REQUEST_IID"
