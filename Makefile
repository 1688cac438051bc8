# A short front for Meson. The sidecar is built once, and the extension once for each Postgres.

PG_CONFIG ?= /usr/lib/postgresql/$(if $(shell grep -s ^13 /etc/debian_version),17,15)/bin/pg_config
PREFIX ?= /usr/local
# Sources to a compilation. More make the first build shorter, and each later one longer.
UNITY_SIZE ?= 12
# Whether "make check" keeps servers' directories on tmpfs. The store is always on disk.
IN_MEMORY ?= yes
# Which tests it runs, by their marks in regress/pytest.ini.
MARKED ?= $(if $(LONG)$(ONLY),,not long)

pg_config := $(abspath $(or $(shell command -v $(PG_CONFIG)),$(PG_CONFIG)))
prefix := $(abspath $(PREFIX))
sidecar := build/sidecar
extension := build/extension$(subst /,-,$(pg_config))
other_extension := build/extension$(subst /,-,$(OTHER_PG_CONFIG))
staged := OTHER_EXTENSION_BUILD=$(other_extension) tools/run-staged $(sidecar) $(extension) $(pg_config)

.PHONY: all configure install install-sidecar install-extension deb deb-check demo check version-check quick-check soak \
  group-soak simulate sanitize fuzz bench lint format clean
.NOTPARALLEL:
# Much of the extension is the same for every Postgres, and ccache can share that between folders.
export CCACHE_NOHASHDIR := 1

all: configure
	ninja -C $(sidecar)
	ninja -C $(extension)

configure:
	@tools/install-packages build
	@test -f $(sidecar)/build.ninja || meson setup $(sidecar) -Dunity_size=$(UNITY_SIZE) -Dpg_config=
	@test -f $(extension)/build.ninja || \
	  meson setup $(extension) -Dunity_size=$(UNITY_SIZE) -Dsidecar=false -Dpg_config=$(pg_config)

install: install-sidecar install-extension

install-sidecar: all
	@grep -qF '"name": "prefix", "value": "$(prefix)"' $(sidecar)/meson-info/intro-buildoptions.json || \
	  meson configure $(sidecar) --prefix='$(prefix)'
	DESTDIR='$(abspath $(DESTDIR))' meson install -C $(sidecar)

install-extension: all
	DESTDIR='$(abspath $(DESTDIR))' meson install -C $(extension) --no-rebuild

deb:
	@tools/install-packages build
	@tools/install-packages deb
	tools/make-deb

deb-check: deb
	@tools/install-packages container
	tools/try-packages

demo: all
	@$(staged) regress/demo

# The long tests are left out, unless LONG=yes or ONLY picks tests by name: make check ONLY=oracle
# OTHER_PG_CONFIG is the absolute path of an older major's, and EARLIER_PG_CONFIG that of an earlier
# minor's, for the tests that need two.
check: all
	$(if $(OTHER_PG_CONFIG),$(MAKE) all PG_CONFIG=$(OTHER_PG_CONFIG))
	@tools/install-packages test
	ninja -C $(sidecar) unit_tests
	ninja -C $(extension) unit_tests
	IN_MEMORY=$(IN_MEMORY) $(staged) /usr/bin/python3 -m pytest regress -n 4 -k '$(ONLY)' -m '$(MARKED)'

# The tests that depend on the version of Postgres. The rest are about the sidecar and the command.
version_tests := as_of attach cases containment crashes diff export extensions follow guards \
  hint_bits log masking oracle past_model points races readahead replica restarts router source_safety \
  sql undo warm_cache wraparound
version-check:
	$(MAKE) check MARKED='not one_major' ONLY='$(subst .py ,.py or ,$(version_tests:%=test_%.py))'

# The tests that most depend on the version of Postgres.
quick_tests := test_sql or test_oracle or no_wait or test_restarts or test_undo or dumps \
  or there_and_back or skeletons_roll or past_moment or replica_follows or test_log.py \
  or test_as_of or like_any_other or script_for_the_schema or hint_bits or index_scan_fetches \
  or from_nothing_to_a_query or clean_restart or from_its_old_place
quick-check:
	$(MAKE) check MARKED='not one_major' ONLY='$(quick_tests)'

soak: all
	@tools/install-packages test
	SOAK_SECONDS=$(or $(SECONDS),1800) SOAK_SEED=$(or $(SEED),$(shell date +%s)) $(staged) \
	  /usr/bin/python3 -m pytest regress/test_soak.py -rP

group-soak: all
	@tools/install-packages test
	SOAK_SECONDS=$(or $(SECONDS),1800) SOAK_SEED=$(or $(SEED),$(shell date +%s)) $(staged) \
	  /usr/bin/python3 -m pytest regress/test_group_soak.py -rP

simulate: configure
	ninja -C $(sidecar) unit_tests
	SCHEDULES=$(or $(SCHEDULES),100000) FIRST_SCHEDULE=$(or $(SEED),0) \
	  $(sidecar)/sidecar/sidecar_tests --gtest_filter='Simulation.*'

sanitize: all
	@tools/install-packages test
	@tools/install-packages clang
	tools/sanitize $(pg_config) $(extension)

fuzz: configure
	@tools/install-packages clang
	tools/fuzz $(or $(SECONDS),600) $(ONLY)

bench: all
	@tools/install-packages test
	@tools/install-packages bench
	ninja -C $(extension) benchmarks
	@tools/in-memory-cgroup env $(staged) /usr/bin/python3 bench/run.py $(ONLY) >build/bench.json
	@cat build/bench.json

lint: all
	@tools/install-packages lint
	tools/lint $(sidecar) $(extension)

format:
	git ls-files -co --exclude-standard '*.cc' '*.h' | xargs clang-format -i
	/usr/bin/python3 -m black --quiet -l 100 -C bench regress
	tools/check-console --write

clean:
	rm -rf build
