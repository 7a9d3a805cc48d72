// Finds the Python to start in a program that has none.
#include "python.h"

#include <filesystem>
#include <sstream>
#include <vector>

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

namespace fs = std::filesystem;

namespace {

// Prints the version, then the shared library if there is one, then the executable.
constexpr const char* probe = R"(
import os, sys, sysconfig
version = '%d.%d' % sys.version_info[:2]
name = 'libpython' + version + sys.abiflags + '.so'
folders = os.path.join(sys.base_prefix, 'lib'), sysconfig.get_config_var('LIBDIR') or '/'
paths = [os.path.join(folder, name + end) for folder in folders for end in ('.1.0', '')]
lines = version, next(filter(os.path.exists, paths), ''), sys.executable
os.write(1, os.fsencode('\n'.join(lines)))
)";

std::vector<std::string> candidates() {
    if (const char* chosen = getenv("LANEWISE_PYTHON"); chosen && *chosen) return {chosen};
    std::vector<std::string> found;
    // Installed as PREFIX/lib/pythonX.Y/site-packages/lanewise, also where the install is editable.
    fs::path versioned = fs::path(own_folder()).parent_path().parent_path();
    if (versioned.filename().string().starts_with("python" VERSION_TEXT))
        for (fs::path name : {versioned.filename(), fs::path("python")})
            found.push_back(versioned.parent_path().parent_path() / "bin" / name);
    found.insert(found.end(), {"python" VERSION_TEXT, "python3"}); // on PATH
    return found;
}

std::string ask(const std::string& python) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) give_up(std::string("a pipe can't be made: ") + strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const char* arguments[] = {python.c_str(), "-ISc", probe, nullptr};
    pid_t child;
    bool failed = posix_spawnp(&child, arguments[0], &actions, nullptr, (char**)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    std::string answer;
    char part[4096];
    while (ssize_t size = TEMP_FAILURE_RETRY(read(ends[0], part, sizeof part))) {
        if (size < 0) break;
        answer.append(part, size);
    }
    close(ends[0]);
    if (!failed) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
    return answer;
}

// Taken as the library is loaded, since its path may be relative to a folder that is left later.
const std::string* const folder = [] {
    Dl_info library;
    dladdr((void*)own_folder, &library);
    std::error_code ignored;
    return new std::string(fs::canonical(library.dli_fname, ignored).parent_path());
}();

} // namespace

std::string own_folder() { return *folder; }

Installation find_python() {
    std::string tried;
    for (const std::string& python : candidates()) {
        std::istringstream answer(ask(python));
        std::string version;
        Installation found;
        getline(getline(getline(answer, version), found.library), found.executable, '\0');
        tried += (tried.empty() ? "" : ", ") + python;
        if (version != VERSION_TEXT) continue;
        if (found.library.empty())
            give_up(
                found.executable +
                " has no shared libpython, so only Python itself can load this library. Install "
                "one (Debian: libpython" VERSION_TEXT "), or build Python with --enable-shared");
        return found;
    }
    give_up("no Python " VERSION_TEXT " was found among " + tried +
            ". Set LANEWISE_PYTHON to the one that Lanewise is installed for");
}
