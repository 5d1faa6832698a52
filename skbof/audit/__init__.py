"""Data set auditing: unreadable files, near-duplicates, leakage, label errors and image quality."""

from skbof.audit._issues import ISSUE_KINDS
from skbof.audit.images import audit_images
from skbof.audit.report import AuditReport

__all__ = ["ISSUE_KINDS", "AuditReport", "audit_images"]
