"""The Python modules and functions that the guard knows. A call into any other module needs approval."""

from core.guard.harms import Harm
from core.guard.words import word_set

# Modules that compute. The few of their functions that touch files are caught by name, below.
PURE_MODULES = word_set(
    """
    abc argparse array ast base64 binascii bisect bz2 calendar cmath codecs collections colorsys configparser contextlib
    copy csv dataclasses datetime decimal difflib dis email enum errno filecmp fnmatch fractions functools glob graphlib
    gzip hashlib heapq hmac html inspect io ipaddress itertools json keyword locale lzma math mimetypes numbers operator
    pathlib platform plistlib pprint queue random re secrets shlex stat statistics string struct sys sysconfig tarfile
    tempfile textwrap time tokenize tomllib traceback typing unicodedata uuid warnings xml zipfile zlib zoneinfo
    os.path os.environ urllib.parse importlib.metadata importlib.util.find_spec http.HTTPStatus sqlite3 concurrent
    bs4 chardet dateutil duckdb jinja2 jsonschema lxml markdown matplotlib networkx numpy openpyxl packaging pandas PIL
    polars pyarrow pydantic pypdf pytz rich scipy seaborn sklearn sympy tabulate toml tomli torch.cuda tqdm yaml
    """
)
READ_ONLY_FUNCTIONS = word_set(
    """
    os.getcwd os.listdir os.scandir os.walk os.stat os.lstat os.access os.readlink os.getenv os.getpid os.getppid
    os.getuid os.geteuid os.getgid os.getlogin os.cpu_count os.getloadavg os.uname os.urandom os.statvfs os.fspath
    os.sysconf os.get_terminal_size os.sched_getaffinity shutil.which shutil.disk_usage shutil.get_terminal_size
    socket.gethostname socket.getfqdn socket.gethostbyname socket.getaddrinfo getpass.getuser multiprocessing.cpu_count
    site.getsitepackages ssl.get_default_verify_paths certifi.where psutil.cpu_count psutil.cpu_percent
    psutil.virtual_memory psutil.disk_usage psutil.boot_time psutil.process_iter pwd.getpwuid resource.getrlimit
    logging.getLogger py_compile.compile asyncio.run asyncio.sleep
    """
)
FETCH_FUNCTIONS = word_set(
    "requests.get requests.head httpx.get httpx.head urllib.request.urlopen urllib.request.Request"
)
SUBPROCESS_FUNCTIONS = word_set(
    """
    os.system os.popen subprocess.run subprocess.call subprocess.check_call subprocess.check_output subprocess.Popen
    subprocess.getoutput subprocess.getstatusoutput
    """
)
COPY_FUNCTIONS = word_set("shutil.copy shutil.copy2 shutil.copyfile shutil.copytree os.symlink os.link")
MOVE_FUNCTIONS = word_set("shutil.move os.rename os.replace")
DELETE_FUNCTIONS = word_set("os.remove os.unlink os.rmdir")
CREATE_FUNCTIONS = word_set("os.mkdir os.makedirs")

# By the last part of a name, whatever it belongs to.
OPEN_NAMES = word_set("open FileIO ZipFile TarFile GzipFile BZ2File LZMAFile")
SAVE_NAMES = word_set(
    """
    to_csv to_json to_excel to_parquet to_feather to_pickle to_html to_markdown to_hdf to_xml write_csv write_json
    write_parquet write_excel save savez savetxt savefig tofile imsave ExcelWriter memmap
    """
)
SQL_NAMES = word_set("execute executemany executescript sql read_sql read_sql_query")
PATH_WRITE_METHODS = word_set("write_text write_bytes touch mkdir symlink_to hardlink_to chmod")
SAME_PATH_METHODS = word_set("resolve absolute expanduser as_posix strip")
HARMFUL_NAMES = {
    **dict.fromkeys(word_set("rmtree removedirs"), Harm.DELETION),
    **dict.fromkeys(word_set("kill killpg terminate send_signal suspend"), Harm.KILL),
    **dict.fromkeys(word_set("chown lchown setuid"), Harm.ACCESS),
    **dict.fromkeys(word_set("to_sql write_database backup"), Harm.DATA),
    **dict.fromkeys(
        word_set(
            """
            popen modules unsafe_load read_pickle load_extension attrgetter methodcaller
            __import__ __builtins__ __globals__ __subclasses__ __loader__ __getattribute__
            """
        ),
        Harm.UNRESOLVED,
    ),
}
EVAL_NAMES = word_set("eval exec compile getattr setattr globals locals vars breakpoint __import__ __builtins__")
