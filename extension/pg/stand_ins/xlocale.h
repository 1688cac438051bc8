// Some builds of Postgres include this header, which glibc has merged into locale.h.
#pragma once
