from .errors import Error as Error
from .problem.problem import Problem as Problem
