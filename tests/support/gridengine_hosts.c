/* Grid Engine listens on every address and knows a host by its address. This library gives each
   process the loopback address of its LAB_HOST, and answers every name look-up itself. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
static char *names[] = {"master", "n1", "n2", "n3", "n4", "gpu1", NULL};  /* 127.0.0.1 onwards */
static int find(const char *name) { int i = 0; while (names[i] && strcmp(names[i], name)) i++; return i; }
static int me;
__attribute__((constructor)) static void init(void) { if (getenv("LAB_HOST")) me = find(getenv("LAB_HOST")); }
int gethostname(char *out, size_t size) { snprintf(out, size, "%s", names[me]); return 0; }
static int answer(unsigned i, struct hostent *h, char *buf, struct hostent **out, int *error) {
  if (i >= sizeof names / sizeof *names - 1) { *out = NULL; *error = HOST_NOT_FOUND; return 0; }
  char **p = (char **)buf;
  p[0] = (char *)&p[2]; p[1] = NULL; *(in_addr_t *)p[0] = htonl(INADDR_LOOPBACK + i);
  *h = (struct hostent){names[i], &p[1], AF_INET, 4, p}; *out = h; return 0;
}
int gethostbyname_r(const char *name, struct hostent *h, char *buf, size_t n, struct hostent **out, int *error) {
  return answer(find(name), h, buf, out, error); }
int gethostbyaddr_r(const void *a, socklen_t l, int t, struct hostent *h, char *buf, size_t n, struct hostent **out, int *error) {
  return answer(ntohl(*(in_addr_t *)a) - INADDR_LOOPBACK, h, buf, out, error); }
int bind(int fd, __CONST_SOCKADDR_ARG to, socklen_t size) {
  if (to.__sockaddr__->sa_family != AF_INET) return syscall(SYS_bind, fd, to.__sockaddr__, size);
  struct sockaddr_in own = {AF_INET, to.__sockaddr_in__->sin_port, {htonl(INADDR_LOOPBACK + me)}};
  return syscall(SYS_bind, fd, &own, sizeof own);
}
int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t size) {
  struct sockaddr_in any = {AF_INET};
  if (me && to.__sockaddr__->sa_family == AF_INET) bind(fd, &any, sizeof any);
  return syscall(SYS_connect, fd, to.__sockaddr__, size);
}
void *dlopen(const char *path, int flags) {  /* Debian compiled its own folder in */
  void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
  return real(path && strstr(path, "/libspool") ? strrchr(path, '/') + 1 : path, flags);
}
long __sysconf(int);
long sysconf(int name) {
  return name == _SC_NPROCESSORS_ONLN && getenv("LAB_CPUS") ? atoi(getenv("LAB_CPUS")) : __sysconf(name); }
