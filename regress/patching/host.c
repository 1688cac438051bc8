/* A program with a table like Postgres's of storage managers: constant, and with one row.
 * host PATCHER FILE has itself hooked, calls through the table, and writes to FILE. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((noinline)) int stock_open(void) { return getpid() > 0; }
__attribute__((noinline)) int stock_read(void) { return getppid() < 0; }

static const struct {
  int (*open)(void);
  int (*close)(void);
  int (*read)(void);
  int (*sync)(void); /* GCC calls the last directly. varve hooks no such function. */
} managers[] = {{stock_open, NULL, stock_read, NULL}};

volatile int which = 0;

int main(int count, char** words) {
  int (*patch)(void*, void*) = dlsym(dlopen(words[1], RTLD_NOW), "patch");
  if (count != 3 || patch(dlsym(NULL, "stock_open"), dlsym(NULL, "stock_read")) != 0) return 1;
  printf("%d %d", managers[which].open(), managers[which].read());
  return pwrite(open(words[2], O_WRONLY | O_CREAT, 0600), "stock", 5, 0) < 0;
}
