/* The command line. */
#include <ctype.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"

static const char help[] = "usage: luapool [options] script.lua [args]\n"
                           "\n"
                           "Runs a Lua 5.4 script, with the luapool module built in.\n"
                           "\n"
                           "  --workers N     the size of a pool that gives none (default: the CPUs)\n"
                           "  --time-limit S  the seconds that a task may run, unless it or its pool says\n"
                           "  --stats         at exit, print each pool's counts and timings on stderr\n"
                           "  --trace FILE    write a timeline of the tasks, as Chrome trace-event JSON\n"
                           "  -e CODE         run CODE first; the script is then optional\n"
                           "  -l [NAME=]MOD   require MOD, and keep it in a global\n"
                           "  -E              ignore LUA_INIT, LUA_PATH and LUA_CPATH\n"
                           "  -W              turn warnings on\n"
                           "  -v, --version   print the version\n"
                           "  -h, --help      print this text\n"
                           "  --              end the options\n"
                           "  -               read the script from stdin\n"
                           "\n"
                           "Ctrl-C cancels every task and lets clean-up run; a second one ends it at once.\n"
                           "Exit status: 1 after an uncaught error or a task failure that nobody read,\n"
                           "2 for a wrong command line, 130 after Ctrl-C, and otherwise the script's own.\n";

#define REFUSE(...) (complain(__VA_ARGS__), fputs("Try 'luapool --help'.\n", stderr), exit(EXIT_USAGE))

static int parse_workers(const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || count < 1 || count > POOL_MAX_WORKERS)
        REFUSE("--workers needs a whole number from 1 to %d, not '%s'", POOL_MAX_WORKERS, text);
    return (int)count;
}

static double parse_time_limit(const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds > 0)) REFUSE("--time-limit needs a number of seconds above 0, not '%s'", text);
    return seconds;
}

/* ---- Options ---- */

struct parser {
    struct arguments *arguments;
    char **next; /* ends with NULL */
    bool shows_version, has_code;
};

static bool is_option(const char *word, const char *name) {
    return strcspn(word, "=") == strlen(name) && strncmp(word, name, strlen(name)) == 0;
}

static bool is_flag(const char *word, const char *name) {
    if (is_option(word, name) && strchr(word, '=')) REFUSE("%s takes no value", name);
    return is_option(word, name);
}

/* What follows the "=", or else the next word unless that is another long option. */
static const char *take_value(struct parser *parser, const char *word, const char *what) {
    const char *equals = strchr(word, '='), *value = equals ? equals + 1 : *parser->next++;
    if (!value || !*value || (!equals && strncmp(value, "--", 2) == 0))
        REFUSE("%.*s needs %s", (int)strcspn(word, "="), word, what);
    return value;
}

static void add_step(struct parser *parser, const char *word) {
    struct step step = {word[1], word + 2};
    if (step.letter != 'W' && !*step.text) step.text = *parser->next++;
    if (!step.text) REFUSE("%s needs %s", word, step.letter == 'e' ? "Lua code" : "a module's name");
    parser->has_code |= step.letter == 'e';
    parser->arguments->steps[parser->arguments->step_count++] = step;
}

static void parse_option(struct parser *parser, const char *word) {
    struct arguments *arguments = parser->arguments;
    if (is_option(word, "--workers")) {
        arguments->defaults.sizing.max = parse_workers(take_value(parser, word, "a number"));
    } else if (is_option(word, "--time-limit")) {
        arguments->defaults.time_limit = parse_time_limit(take_value(parser, word, "a number of seconds"));
    } else if (is_option(word, "--trace")) {
        arguments->trace = take_value(parser, word, "a file's name");
    } else if (is_flag(word, "--stats")) {
        arguments->stats = true;
    } else if (is_flag(word, "--help") || is_flag(word, "-h")) {
        fputs(help, stdout);
        exit(EXIT_SUCCESS);
    } else if (is_flag(word, "--version") || is_flag(word, "-v")) {
        parser->shows_version = true;
    } else if (is_flag(word, "-E")) {
        arguments->ignores_environment = true;
    } else if (is_flag(word, "-W") || word[1] == 'e' || word[1] == 'l') {
        add_step(parser, word);
    } else {
        REFUSE("unknown option '%s'%s", word,
               strcmp(word, "-i") == 0 ? ": there is no interactive mode" : "");
    }
}

/* ---- The whole line ---- */

static bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* `luapool --trace job.lua` is an easy slip, and would empty the script. */
static void check_trace(const struct arguments *arguments) {
    const char *path = arguments->trace, *extension = strrchr(path, '.');
    if ((extension && strcmp(extension, ".lua") == 0) ||
        (arguments->script && is_same_file(path, arguments->words[arguments->script])))
        REFUSE("--trace needs a file to write, and '%s' is a script", path);
}

void arguments_parse(struct arguments *arguments, int count, char **words) {
    *arguments = (struct arguments){.words = words, .word_count = count};
    luapool_options_init(&arguments->defaults);
    arguments->steps = calloc((size_t)count + 1, sizeof(struct step));
    if (!arguments->steps) {
        complain("not enough memory");
        exit(EXIT_FAILURE);
    }
    struct parser parser = {.arguments = arguments, .next = words + (count > 0)};
    bool options_ended = false;
    while (!options_ended && *parser.next && (*parser.next)[0] == '-' && (*parser.next)[1]) {
        const char *word = *parser.next++;
        options_ended = strcmp(word, "--") == 0;
        if (!options_ended) parse_option(&parser, word);
    }
    if (*parser.next) {
        arguments->script = (int)(parser.next - words);
        arguments->reads_stdin = !options_ended && strcmp(*parser.next, "-") == 0;
    }
    if (arguments->trace) check_trace(arguments);
    if (parser.shows_version) puts("luapool " LUAPOOL_VERSION " (" LUA_RELEASE ")");
    if (arguments->script || parser.has_code) return;
    if (parser.shows_version) exit(EXIT_SUCCESS);
    if (isatty(STDIN_FILENO)) REFUSE("no script was given");
    arguments->reads_stdin = true;
}
