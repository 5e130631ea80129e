/* Every way to a file finds the same one, and other files stay as they are. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "sysfs.h"

static ino_t inode_at(int directory, const char *path)
{
	struct stat status;

	if (fstatat(directory, path, &status, 0))
		FAIL("cannot find %s", path);
	return status.st_ino;
}

static ino_t inode(const char *path)
{
	return inode_at(AT_FDCWD, path);
}

static void every_spelling_of_a_path_leads_to_it(void)
{
	ino_t file = inode(SIM0 "/fw_ver");

	CHECK_EQ(inode("//sys/./class//infiniband/sim0/./fw_ver"), file);
	CHECK_EQ(inode(SIM0 "/ports/../fw_ver"), file);
	CHECK_EQ(inode(SIM0 "/../sim0/device/infiniband/sim0/fw_ver"), file);
	CHECK_EQ(inode("/dev/../sys/class/infiniband/sim0/fw_ver"), file);
	CHECK_EQ(inode("/sys/class/infiniband/.."), inode("/sys/class"));
	CHECK_EQ(inode("/dev/infiniband/../null"), inode("/dev/null"));
	CHECK_EQ(inode("/sys/class/net/ensim0/subsystem/lo/mtu"), inode("/sys/class/net/lo/mtu"));
	CHECK_EQ(inode("/sys/class/net/ensim0/subsystem/ensim1"), inode("/sys/class/net/ensim1"));
	CHECK_FAILS(access(SIM0 "/fw_ver/", F_OK), -1, ENOTDIR);
	CHECK_FAILS(access(SIM0 "/nothing/../fw_ver", F_OK), -1, ENOENT);
	CHECK_FAILS(access("/sys/class/infiniband/sim9", F_OK), -1, ENOENT);
	CHECK_FAILS(access("/sys/class/infinibandit", F_OK), -1, ENOENT);

	char longest[2 * PATH_MAX] = SIM0;

	while (strlen(longest) < sizeof(longest) - 8)
		strcat(longest, "/ports");
	CHECK_FAILS(access(longest, F_OK), -1, ENAMETOOLONG);
}

static void a_relative_path_leads_in_and_out(void)
{
	int root = open("/", O_PATH), sys = openat(root, "sys", O_PATH), class = openat(sys, "class", 0);
	ino_t file = inode_at(class, "infiniband/sim0/fw_ver");

	CHECK_EQ(inode(SIM0 "/fw_ver"), file);
	CHECK_EQ(inode_at(openat(class, "infiniband", O_DIRECTORY), ".."), inode("/sys/class"));
	CHECK_EQ(chdir(SIM0 "/ports"), 0);
	CHECK_EQ(inode("../fw_ver"), file);
	CHECK_STR(getcwd(NULL, 0), resolved(SIM0 "/ports"));
	CHECK_STR(resolved("1"), resolved(SIM0 "/ports/1"));
	CHECK(!strncmp(get_current_dir_name(), "/sys/devices/pci", 16));
	CHECK_EQ(chdir("/sys/class/infiniband"), 0);
	CHECK_EQ(chdir("../.."), 0);
	CHECK_STR(getcwd(NULL, 0), "/sys");
}

static void links_read_as_the_kernels_do(void)
{
	char target[PATH_MAX] = "";
	struct stat status;

	CHECK(readlink(SIM0, target, sizeof(target)) > 0);
	CHECK_STR(target, text("../..%s", resolved(SIM0) + strlen("/sys")));
	CHECK_STR(canonicalize_file_name(SIM0), resolved(SIM0));
	CHECK_STR(realpath(SIM0, NULL), resolved(SIM0));
	memset(target, 0, sizeof(target));
	CHECK(readlinkat(AT_FDCWD, SIM0 "/device/driver", target, sizeof(target)) > 0);
	CHECK_STR(strrchr(target, '/'), "/mlx5_core");
	CHECK_EQ(lstat(SIM0, &status), 0);
	CHECK(S_ISLNK(status.st_mode));
	CHECK_EQ(lstat(SIM0 "/", &status), 0);
	CHECK(S_ISDIR(status.st_mode));
	CHECK(listxattr(SIM0, NULL, 0) >= 0 || errno == ENOTSUP);
}

/* What was built against glibc before 2.33 calls these. */
static void the_old_stat_functions_work(void)
{
	int (*old_stat)(int, const char *, struct stat *) = MUST(dlsym(RTLD_DEFAULT, "__xstat"));
	int (*old_lstat)(int, const char *, struct stat *) = MUST(dlsym(RTLD_DEFAULT, "__lxstat64"));
	struct stat status;

	CHECK_EQ(old_stat(1, "/dev/infiniband/uverbs0", &status), 0);
	CHECK(S_ISCHR(status.st_mode));
	CHECK_EQ(old_lstat(1, SIM0, &status), 0);
	CHECK(S_ISLNK(status.st_mode));
	CHECK_EQ(old_stat(1, "/", &status), 0);
	CHECK_EQ(status.st_ino, inode("/"));
}

static int type_of(DIR *stream, const char *name)
{
	int type = -1;

	rewinddir(stream);
	errno = 0;
	for (struct dirent *entry; (entry = readdir(stream));) {
		if (!strcmp(entry->d_name, name)) {
			CHECK_EQ(type, -1);
			type = entry->d_type;
		}
	}
	CHECK_EQ(errno, 0);
	return type;
}

static void a_real_directory_lists_what_is_added_to_it(void)
{
	/* More than can be open at once, so closing one must free its place. */
	for (int i = 0; i < 300; i++) {
		DIR *dev = MUST(i % 2 ? opendir("/dev") : fdopendir(open("/dev", O_DIRECTORY)));

		CHECK_EQ(type_of(dev, "infiniband"), DT_DIR);
		CHECK(type_of(dev, "null") != -1);
		CHECK_EQ(type_of(dev, "infiniband"), DT_DIR);
		closedir(dev);
	}
	CHECK_EQ(type_of(MUST(opendir("/sys/class/net")), "ensim1"), DT_LNK);
	CHECK_EQ(type_of(MUST(opendir("/sys/class/net")), "lo"), DT_LNK);
	CHECK_EQ(type_of(MUST(opendir("/dev/infiniband")), "uverbs1"), DT_CHR);
	CHECK_EQ(type_of(MUST(opendir("/sys/kernel")), "infiniband"), -1);
}

static int is_lo_or_simulated(const struct dirent *entry)
{
	return !strcmp(entry->d_name, "lo") || strstr(entry->d_name, "sim");
}

static void scandir_and_glob_find_the_devices(void)
{
	struct dirent **entries;
	glob_t found;

	CHECK_EQ(scandir("/sys/class/net", &entries, is_lo_or_simulated, alphasort), 3);
	CHECK_STR(text("%s %s %s", entries[0]->d_name, entries[1]->d_name, entries[2]->d_name),
		  "ensim0 ensim1 lo");
	CHECK_EQ(scandirat(open(SIM0, 0), "ports", &entries, NULL, NULL), 3);
	CHECK_FAILS(scandir(SIM0 "/nothing", &entries, NULL, NULL), -1, ENOENT);

	CHECK_EQ(glob("/sys/bus/pci/devices/*/infiniband/sim?", 0, NULL, &found), 0);
	CHECK_EQ(found.gl_pathc, 2);
	CHECK_STR(resolved(found.gl_pathv[1]), resolved("/sys/class/infiniband/sim1"));
	CHECK_EQ(glob("/sys/*/infiniband/sim0/port*", GLOB_APPEND | GLOB_MARK, NULL, &found), 0);
	CHECK_STR(found.gl_pathv[2], SIM0 "/ports/");
	globfree(&found);
	CHECK_EQ(glob(SIM0 "/nothing*", 0, NULL, &found), GLOB_NOMATCH);
}

static void nothing_can_be_written(void)
{
	CHECK_FAILS(open(SIM0 "/fw_ver", O_WRONLY), -1, EACCES);
	CHECK_FAILS(open(SIM0 "/fw_ver", O_RDONLY | O_TRUNC), -1, EACCES);
	CHECK_FAILS(open(SIM0 "/new", O_CREAT, 0600), -1, EACCES);
	CHECK_FAILS(fopen(SIM0 "/fw_ver", "r+"), NULL, EACCES);
	CHECK_FAILS(fopen(SIM0 "/fw_ver", "a"), NULL, EACCES);
	CHECK(strlen(line_in(SIM0, "fw_ver")) > 0);
}

static void *open_a_pipe(void *path)
{
	open(path, O_RDONLY);
	return NULL;
}

static void other_files_stay_as_they_are(void)
{
	char directory[] = "/tmp/verbsim-files-XXXXXX";
	struct stat status;
	pthread_t thread;
	void *result;

	/* From here on, relative paths take the longer way. */
	CHECK_EQ(access(SIM0, F_OK), 0);
	CHECK_EQ(chdir(MUST(mkdtemp(directory))), 0);
	CHECK_EQ(mkdir("dev", 0700), 0);
	umask(0);
	errno = EDOM;
	CHECK_EQ(fstat(open("dev/infiniband", O_CREAT | O_WRONLY, 0642), &status), 0);
	CHECK_EQ(errno, EDOM);
	CHECK_EQ(status.st_mode, S_IFREG | 0642);
	CHECK_EQ(inode("dev/../dev/infiniband"), status.st_ino);
	CHECK_FAILS(openat(999, "dev", O_RDONLY), -1, EBADF);
	CHECK_FAILS(stat("", &status), -1, ENOENT);
	int (*any_access)(const char *, int) = MUST(dlsym(RTLD_DEFAULT, "access"));
	CHECK_FAILS(any_access(NULL, F_OK), -1, EFAULT);

	CHECK(!dlopen("nothing.so", RTLD_NOW));
	CHECK_EQ(euidaccess(SIM0, R_OK), 0);
	CHECK(strstr(MUST(dlerror()), "nothing.so"));

	CHECK_EQ(mkfifo("pipe", 0600), 0);
	CHECK_EQ(pthread_create(&thread, NULL, open_a_pipe, "pipe"), 0);
	CHECK_EQ(pthread_cancel(thread), 0);
	CHECK_EQ(pthread_join(thread, &result), 0);
	CHECK(result == PTHREAD_CANCELED);
	CHECK_EQ(unlink("pipe") | unlink("dev/infiniband") | rmdir("dev") | rmdir(directory), 0);
}

static void *look(void *unused)
{
	CHECK_STR(line_in(SIM0, "ports/1/counters/port_xmit_data"), "0");
	return NULL;
}

static void the_first_look_needs_little_stack(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	CHECK_EQ(pthread_attr_setstacksize(&attributes, MAX(32 << 10, PTHREAD_STACK_MIN)), 0);
	CHECK_EQ(pthread_create(&thread, &attributes, look, NULL), 0);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

static void open_real_files(int signal)
{
	CHECK(open("null", O_RDONLY) >= 0 && open("/sys/class/net/lo/mtu", O_RDONLY) >= 0);
}

static void a_real_file_can_be_opened_on_a_signal_stack(void)
{
	/* Besides what the kernel needs for the signal itself. A page that faults lies below it. */
	size_t page = getpagesize(), len = sysconf(_SC_MINSIGSTKSZ) + (6 << 10);
	char *low = mmap(NULL, page + len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK_EQ(mprotect(low, page, PROT_NONE), 0);
	CHECK_EQ(chdir("/dev"), 0);
	/* The loader binds it now, with the stack that it needs for that. */
	close(open("/", O_RDONLY));
	CHECK_EQ(sigaltstack(&(stack_t){ .ss_sp = low + page, .ss_size = len }, NULL), 0);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = open_real_files, .sa_flags = SA_ONSTACK },
		  NULL);
	raise(SIGUSR1);
}

/* Visits all below the working directory as Perl does, with `chdir` down and up. Counts the files. */
static int walk(void)
{
	struct dirent **entries;
	struct stat here, back;
	int files = 0;

	CHECK_EQ(syscall(SYS_newfstatat, AT_FDCWD, ".", &here, 0), 0);
	for (int i = scandir(".", &entries, NULL, NULL); i--;) {
		const char *name = entries[i]->d_name;

		CHECK(strcmp(name, "null") && strcmp(name, "lo"));
		files += entries[i]->d_type == DT_REG;
		if (entries[i]->d_type != DT_DIR || !strcmp(name, ".") || !strcmp(name, ".."))
			continue;
		CHECK_EQ(chdir(name), 0);
		files += walk();
		CHECK_EQ(chdir(".."), 0);
		CHECK_EQ(syscall(SYS_newfstatat, AT_FDCWD, ".", &back, 0), 0);
		CHECK(back.st_dev == here.st_dev && back.st_ino == here.st_ino);
	}
	return files;
}

static void a_walk_stays_where_it_began(void)
{
	CHECK_EQ(access(SIM0, F_OK), 0);
	CHECK_EQ(chdir(MUST(getenv("XDG_RUNTIME_DIR"))), 0);
	CHECK(walk() > 700);
	/* After that, the simulated way in leads out again. */
	CHECK_EQ(chdir("/dev/infiniband") | chdir(".."), 0);
	CHECK_EQ(inode("null"), inode("/dev/null"));
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(every_spelling_of_a_path_leads_to_it),
			CASE(a_relative_path_leads_in_and_out), CASE(links_read_as_the_kernels_do),
			CASE(the_old_stat_functions_work), CASE(a_real_directory_lists_what_is_added_to_it),
			CASE(scandir_and_glob_find_the_devices), CASE(nothing_can_be_written),
			CASE(other_files_stay_as_they_are), CASE(the_first_look_needs_little_stack),
			CASE(a_real_file_can_be_opened_on_a_signal_stack), CASE(a_walk_stays_where_it_began));
}
